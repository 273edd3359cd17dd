// Times one model in netbake and in onnxruntime-web, in turns. benchmarks/web.py prepares the current folder.
// Arguments: the ONNX file, the number of rounds, and the folder in which onnxruntime-web is installed.
import { readFileSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";

const WARM_UP_MS = 2000; // V8 recompiles the hot functions with its optimising tier, on other threads
const TURN_MS = 100;

const [onnxFile, rounds, packages] = process.argv.slice(2);
const report = JSON.parse(readFileSync("net.netbake.json", "utf8"));
const ort = createRequire(join(packages, "package.json"))("onnxruntime-web");
const arrayType = ({ dtype }) => new ort.Tensor(dtype, [], [0]).data.constructor;
const inputs = report.inputs.map((tensor, number) => {
  const bytes = new Uint8Array(readFileSync(`input${number}`));
  return new (arrayType(tensor))(bytes.buffer);
});

// Each contender is a function that takes the inputs from JavaScript's memory, and returns the outputs there.
async function netbake() {
  const { exports } = (await WebAssembly.instantiate(readFileSync("net.wasm"))).instance;
  exports._initialize();
  exports.allocate();
  const view = (tensor, start) =>
    new (arrayType(tensor))(exports.memory.buffer, start, tensor.shape.reduce((size, extent) => size * extent, 1));
  const sources = report.inputs.map((tensor, number) => view(tensor, exports.input(number)));
  const results = report.outputs.map((tensor, number) => view(tensor, exports.output(number)));
  return () => {
    sources.forEach((source, number) => source.set(inputs[number]));
    const status = exports.run();
    if (status) throw new Error(`the model returned status ${status}`);
    return results.map((result) => result.slice());
  };
}

async function onnxRuntime() {
  Object.assign(ort.env.wasm, { numThreads: 1, simd: true });
  const options = { executionProviders: ["wasm"], graphOptimizationLevel: "all", logSeverityLevel: 3 };
  const session = await ort.InferenceSession.create(readFileSync(onnxFile), options);
  const feeds = {};
  report.inputs.forEach(({ name, dtype, shape }, number) => (feeds[name] = new ort.Tensor(dtype, inputs[number], shape)));
  return async () => {
    const results = await session.run(feeds);
    return report.outputs.map(({ name }) => results[name].data);
  };
}

// The milliseconds of each call, after one that warms the caches.
async function turn(run, length) {
  const times = [];
  await run();
  for (let before = performance.now(), end = before + length; before < end; before += times.at(-1)) {
    await run();
    times.push(performance.now() - before);
  }
  return times;
}

const field = Object.entries({ netbake: await netbake(), "onnxruntime-web": await onnxRuntime() });
const times = {};
for (const [name, run] of field) {
  await turn(run, WARM_UP_MS);
  (await run()).forEach((array, number) => writeFileSync(`${name}${number}`, array));
  times[name] = [];
}
for (let round = 0; round < rounds; round++) {
  for (const [name, run] of field) times[name] = times[name].concat(await turn(run, TURN_MS));
}
writeFileSync("times.json", JSON.stringify(times));
