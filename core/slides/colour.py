"""From a scanner's colours to sRGB."""

import io

from PIL import ImageCms


def srgb_transform(icc_profile: bytes) -> ImageCms.ImageCmsTransform:
    """Raises OSError or PyCMSError for a profile that is damaged or not for RGB."""
    scanner = ImageCms.ImageCmsProfile(io.BytesIO(icc_profile))
    intent = ImageCms.Intent(ImageCms.getDefaultIntent(scanner))
    return ImageCms.buildTransform(scanner, ImageCms.createProfile("sRGB"), "RGB", "RGB", intent)
