"""Small synthetic slides in awkward formats, and ways to damage them."""

import io
import struct

import cv2
import numpy as np
import pydicom
import tifffile
from PIL import Image, ImageCms
from pydicom.uid import ExplicitVRLittleEndian, generate_uid

PINK = (225, 150, 190)
MARKER = (0, 0, 0)


def texture(width, height, seed=0):
    """Smooth, so that JPEG keeps it, and different everywhere, so that a shift shows."""
    coarse = np.random.default_rng(seed).integers(90, 230, (height // 24 + 2, width // 24 + 2, 3))
    return cv2.resize(coarse.astype(np.uint8), (width, height), interpolation=cv2.INTER_CUBIC)


def marked(width, height, centre, side=64):
    rgb = np.full((height, width, 3), PINK, np.uint8)
    x, y = centre[0] - side // 2, centre[1] - side // 2
    rgb[y : y + side, x : x + side] = MARKER
    return rgb


def marker_centre(rgb):
    """(x, y), measured from the image's corner."""
    weight = np.clip(PINK[0] - 40 - rgb[..., 0].astype(float), 0, None)
    rows, columns = np.indices(weight.shape) + 0.5
    return np.array([np.average(columns, weights=weight), np.average(rows, weights=weight)])


def shrunk(rgb, size):
    return cv2.resize(rgb, size, interpolation=cv2.INTER_AREA)


def encode(rgb):
    file = io.BytesIO()
    Image.fromarray(rgb).save(file, "JPEG", quality=95)
    return file.getvalue()


def decode(jpeg):
    return np.asarray(Image.open(io.BytesIO(jpeg)).convert("RGB"))


def difference(a, b):
    assert np.shape(b) in (a.shape, (3,))
    return np.abs(a.astype(int) - b)


def write_aperio(path, rgb, *, mpp=0.5, sizes=(), label=None, **options):
    """`sizes` are those of the coarser levels."""
    description = "Aperio Image Library\nsynthetic|AppMag = 20" + (f"|MPP = {mpp}" if mpp else "")
    options = {"tile": (256, 256), "compression": "jpeg", "metadata": None} | options
    with tifffile.TiffWriter(path) as tiff:
        tiff.write(rgb, description=description, **options)
        tiff.write(shrunk(rgb, (32, 32)), description="Aperio Image Library\nsmall", metadata=None)
        for size in sizes:
            tiff.write(shrunk(rgb, size), description="Aperio Image Library\nlevel", **options)
        if label is not None:
            tiff.write(
                label, description="Aperio Image Library\nlabel", subfiletype=1, metadata=None
            )
    return path


def write_tiff(path, pixels, **options):
    tifffile.imwrite(path, pixels, **({"tile": (256, 256), "compression": "jpeg"} | options))
    return path


def write_ome(path, rgb, *, shrinks=(), **metadata):
    options = {"tile": (256, 256), "compression": "jpeg"}
    height, width, _ = rgb.shape
    with tifffile.TiffWriter(path, ome=True, bigtiff=True) as tiff:
        tiff.write(rgb, subifds=len(shrinks), metadata=metadata, **options)
        for shrink in shrinks:
            tiff.write(shrunk(rgb, (width // shrink, height // shrink)), subfiletype=1, **options)
    return path


def write_flat(path, side, tile_at, **options):
    """One level of 512 px tiles. `tile_at(column, row)` gives a JPEG, or b"" for no tile."""
    across = range(-(-side // 512))
    tiles = (tile_at(column, row) for row in across for column in across)
    layout = {"shape": (side, side, 3), "dtype": "uint8", "tile": (512, 512)}
    return write_tiff(path, tiles, **layout, **options)


def plain_jpeg(colour, side=512):
    return encode(np.full((side, side, 3), colour, np.uint8))


def damage(path, *, page, column, row, seed=None):
    """Overwrites one tile with zeros, or, given a seed, the inside of it with noise."""
    with tifffile.TiffFile(path) as tiff:
        found = tiff.pages[page]
        index = row * -(-found.imagewidth // found.tilewidth) + column
        start, length = found.dataoffsets[index], found.databytecounts[index]
    with path.open("r+b") as file:
        file.seek(start if seed is None else start + length // 4)
        file.write(
            bytes(length) if seed is None else np.random.default_rng(seed).bytes(length // 2)
        )


def write_dicom(folder, rgb, *, stem, mpp=0.5, levels=((1, 1), (2, 2)), mislabelled=False, **extra):
    """Each of `levels` is (the ratio of its size, the ratio that its pixel spacing claims)."""
    folder.mkdir(exist_ok=True)
    series, paths = generate_uid(), []
    for index, (shrink, claimed) in enumerate(levels):
        width, height = round(rgb.shape[1] / shrink), round(rgb.shape[0] / shrink)
        padding = (0, -height % 128), (0, -width % 128), (0, 0)
        padded = np.pad(shrunk(rgb, (width, height)), padding)
        frames = padded.reshape(len(padded) // 128, 128, -1, 128, 3).swapaxes(1, 2)
        data, measures, shared = pydicom.Dataset(), pydicom.Dataset(), pydicom.Dataset()
        data.file_meta = pydicom.dataset.FileMetaDataset()
        data.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        data.set_pixel_data(frames.reshape(-1, 128, 128, 3), "RGB", 8)
        if mislabelled:
            data.file_meta.TransferSyntaxUID = pydicom.uid.JPEGBaseline8Bit
            jpegs = [encode(frame) for frame in frames.reshape(-1, 128, 128, 3)]
            data.PixelData = pydicom.encaps.encapsulate(jpegs)
            data["PixelData"].VR = "OB"
        measures.PixelSpacing = [f"{mpp * claimed / 1000:.8f}"] * 2
        shared.PixelMeasuresSequence = [measures]
        data.update(
            {
                "SOPClassUID": pydicom.uid.VLWholeSlideMicroscopyImageStorage,
                "SeriesInstanceUID": series,
                "ImageType": ["ORIGINAL", "PRIMARY", "VOLUME", "NONE"],
                "DimensionOrganizationType": "TILED_FULL",
                "NumberOfFrames": frames.shape[0] * frames.shape[1],
                "TotalPixelMatrixColumns": width,
                "TotalPixelMatrixRows": height,
                "SharedFunctionalGroupsSequence": [shared],
            }
            | extra
        )
        # The full-resolution file sorts last, so that no reader finds it by luck.
        paths.append(folder / f"{stem}-{9 - index}.dcm")
        data.save_as(paths[-1], enforce_file_format=True)
    return paths


def write_mrxs(path, rgb, *, corner, across, fill=(255, 255, 255)):
    """A canvas of `across` 256 px tiles a side, unscanned but for `rgb` at tile `corner`."""
    folder = path.with_suffix("")
    folder.mkdir()
    path.write_bytes(plain_jpeg(PINK, 64))
    data, records = b"", []
    for row, column in np.ndindex(rgb.shape[0] // 256, rgb.shape[1] // 256):
        jpeg = encode(rgb[row * 256 :, column * 256 :][:256, :256])
        number = (corner[1] + row) * across + corner[0] + column
        records.append(struct.pack("<4i", number, len(data), len(jpeg), 0))
        data += jpeg
    (folder / "Data0000.dat").write_bytes(data)
    head = b"01.02synthetic"
    at = len(head)
    pointers = struct.pack("<7i", at + 8, 0, at + 12, 0, at + 20, len(records), 0)
    (folder / "Index.dat").write_bytes(head + pointers + b"".join(records))
    sections = {
        "GENERAL": "SLIDE_VERSION=01.02 SLIDE_ID=synthetic OBJECTIVE_MAGNIFICATION=20 "
        f"IMAGENUMBER_X={across} IMAGENUMBER_Y={across} CameraImageDivisionsPerSide=1",
        "HIERARCHICAL": "HIER_COUNT=1 NONHIER_COUNT=1 INDEXFILE=Index.dat HIER_0_COUNT=1 "
        "HIER_0_NAME=Slide~zoom~level HIER_0_VAL_0_SECTION=ZOOM NONHIER_0_NAME=None "
        "NONHIER_0_COUNT=1 NONHIER_0_VAL_0=None",
        "DATAFILE": "FILE_COUNT=1 FILE_0=Data0000.dat",
        "ZOOM": "OVERLAP_X=0 OVERLAP_Y=0 MICROMETER_PER_PIXEL_X=0.25 MICROMETER_PER_PIXEL_Y=0.25 "
        "DIGITIZER_WIDTH=256 DIGITIZER_HEIGHT=256 IMAGE_FORMAT=JPEG IMAGE_CONCAT_FACTOR=0 "
        f"IMAGE_FILL_COLOR_BGR={int.from_bytes(bytes(fill), 'little')}",
    }
    lines = [line for name, keys in sections.items() for line in (f"[{name}]", *keys.split())]
    (folder / "Slidedat.ini").write_text("\n".join(lines).replace("~", " "))
    return path


def swapped_profile():
    """sRGB with its red and blue primaries exchanged: applying it twice undoes it."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return profile.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
