"""Word error rates of a Whisper model on LibriSpeech utterances, with paired bootstrap intervals."""

from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import Any

import jiwer
import numpy as np
import torch
from tqdm import tqdm
from transformers import WhisperForConditionalGeneration, WhisperProcessor, logging

from benchmarks.cache import compute_digest, read_json, write_json
from benchmarks.comparison_sets import SAMPLE_RATE
from dse_sb.evaluation.summary import compute_interval, resample_means

# About twice the rate of fast speech. Without a limit, one repetition loop adds hundreds of errors.
TOKENS_PER_SECOND, EXTRA_TOKEN_COUNT = 8, 8


def read_transcripts(directory: Path) -> dict[str, str]:
    """Return the text of each utterance ID in the `*.trans.txt` files under `directory`."""
    lines = (line for path in directory.rglob("*.trans.txt") for line in path.read_text().splitlines() if line)
    return dict(line.split(" ", 1) for line in lines)


class Recognizer:
    """Greedy English decoding with the multilingual Whisper model `model_name`, cached in `cache_directory`."""

    def __init__(self, model_name: str, cache_directory: Path) -> None:
        self.model_name, self.cache_directory = model_name, cache_directory
        logging.set_verbosity_error()
        self.processor = WhisperProcessor.from_pretrained(model_name)

    @cached_property
    def model(self) -> Any:
        """The network, loaded at the first cache miss."""
        return WhisperForConditionalGeneration.from_pretrained(self.model_name).eval()

    def transcribe_waveform(self, waveform: np.ndarray) -> str:
        """Return the text of `waveform`, `[time]` at 16 kHz and at most 30 s long."""
        token_limit = EXTRA_TOKEN_COUNT + TOKENS_PER_SECOND * len(waveform) // SAMPLE_RATE
        path = self.cache_directory / f"{compute_digest(self.model_name, str(token_limit), waveform)}.json"
        if (text := read_json(path)) is None:
            inputs = self.processor(
                waveform, sampling_rate=SAMPLE_RATE, return_tensors="pt", return_attention_mask=True
            )
            with torch.inference_mode():
                tokens = self.model.generate(**inputs, language="en", task="transcribe", max_new_tokens=token_limit)
            write_json(path, text := self.processor.batch_decode(tokens, skip_special_tokens=True)[0])
        return text

    def count_errors(self, transcript: str, waveform: np.ndarray) -> int:
        """Return the word edit distance between `transcript` and the recognised text, both normalized."""
        hypothesis = self.transcribe_waveform(waveform)
        result = jiwer.process_words(self.normalize_text(transcript), self.normalize_text(hypothesis))
        return result.substitutions + result.deletions + result.insertions

    def normalize_text(self, text: str) -> str:
        """Apply Whisper's English normaliser: case, punctuation, numbers and spelling."""
        return self.processor.tokenizer.normalize(text)

    def compare_systems(self, transcripts: list[str], outputs: dict[str, list[np.ndarray]]) -> dict[str, Any]:
        """Return the word error rate in percent of each system's `outputs`, and of each paired difference."""
        word_counts = [len(self.normalize_text(transcript).split()) for transcript in transcripts]
        error_counts = {
            system: [
                self.count_errors(transcript, waveform)
                for transcript, waveform in zip(transcripts, tqdm(waveforms, system, disable=None), strict=True)
            ]
            for system, waveforms in outputs.items()
        }
        counts = np.array([word_counts, *error_counts.values()], float)
        means = np.column_stack([counts.mean(axis=1), resample_means(counts)])
        rates = dict(zip(outputs, 100 * means[1:] / means[0], strict=True))
        rates |= {f"{second} - {first}": rates[second] - rates[first] for first, second in combinations(outputs, 2)}
        return {
            "model": self.model_name,
            "word_count": sum(word_counts),
            "error_counts": error_counts,
            "rates": {name: {"mean": rate[0], "interval": compute_interval(rate[1:])} for name, rate in rates.items()},
        }
