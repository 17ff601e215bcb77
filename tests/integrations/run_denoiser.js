// Passes noisy.f32 through the documented module, one block and then three at a time, into enhanced.f32.
import { readFile, writeFile } from "node:fs/promises";
import { createDenoiser } from "./denoiser.js";

const description = JSON.parse(await readFile("denoiser.json", "utf8"));
const processBlocks = await createDenoiser(await readFile("denoiser.onnx"), description);
const noisy = new Float32Array(new Uint8Array(await readFile("noisy.f32")).buffer);
const { block_samples: blockSamples, delay_samples: delaySamples } = description;
const samples = new Float32Array(Math.ceil((noisy.length + delaySamples) / blockSamples) * blockSamples);
samples.set(noisy);
for (let start = 0, blockCount = 1; start < samples.length; start += blockCount * blockSamples, blockCount ^= 2) {
  samples.set(await processBlocks(samples.slice(start, start + blockCount * blockSamples)), start);
}
await writeFile("enhanced.f32", samples.slice(delaySamples, delaySamples + noisy.length));
