// node perfetto.js FOLDER: runs Perfetto's web worker from FOLDER, with its RPC stream on stdin and stdout.
const fs = require("fs");
const path = require("path");
const vm = require("vm");

const folder = process.argv[2];
const page = {
  console: new console.Console(process.stderr),
  location: { href: "file:///engine_bundle.js" },
  WorkerGlobalScope: class {},
  XMLHttpRequest: class {
    open(method, name) {
      this.response = fs.readFileSync(path.join(folder, path.basename(name)));
    }
    send() {}
  },
  TextDecoder, URL, Uint8Array, clearTimeout, crypto: require("crypto").webcrypto, performance, setTimeout,
};
page.self = page;
vm.runInNewContext(fs.readFileSync(path.join(folder, "engine_bundle.js"), "utf8"), page);

const port = { postMessage: (reply) => process.stdout.write(reply) };
page.onmessage({ data: port });
setTimeout(() => port.onmessage({ data: fs.readFileSync(0) }));
