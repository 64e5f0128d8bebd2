// A classic script, so that these functions exist before Dash looks for them.
{
  const main = new URL("app/main.mjs", document.currentScript.src);
  const call = (name) => (data) => void import(main).then((module) => module[name](data));
  window.dash_clientside = {
    ...window.dash_clientside,
    morphoscope: { start: call("start"), done: call("dialogDone") },
  };
}
