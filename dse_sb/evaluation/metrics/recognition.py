"""The word error rate of a Whisper model, with greedy decoding and Whisper's text normalizers."""

from itertools import pairwise
from typing import Any

import jiwer
import torch

from dse_sb.errors import ModelError, SettingError
from dse_sb.evaluation.metrics.inputs import (
    WIDE_BAND_RATE,
    DetailedScore,
    Reference,
    UnscorableError,
    cache_network,
    check_signal,
)
from dse_sb.evaluation.waveforms import Waveform, compute_frame_energy, split_at_pauses
from dse_sb.inference.hub import configure_hub

# Whisper reads 30 s at a time. Longer audio is cut at pauses of 0.2 s.
FRAME_SAMPLES, SEGMENT_FRAMES, PAUSE_FRAMES = 160, 2999, 20
# About twice the rate of fast speech. Without a limit, one repetition loop adds hundreds of errors.
TOKENS_PER_SECOND, EXTRA_TOKEN_COUNT = 12, 8
ENGLISH = "en"
# Languages that are written without spaces, whose unit is the character.
UNSPACED_LANGUAGES = frozenset({"zh", "yue", "ja", "th", "lo", "my"})


@cache_network
def load_recognizer(model_name: str) -> tuple[Any, Any]:
    """Return the processor and the network of `model_name`, a Hugging Face repository or a directory."""
    configure_hub()
    from transformers import WhisperForConditionalGeneration, WhisperProcessor, logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        processor = WhisperProcessor.from_pretrained(model_name)
        return processor, WhisperForConditionalGeneration.from_pretrained(model_name, dtype=torch.float32).eval()
    except Exception as error:
        # transformers passes on the exceptions of its HTTP client and of each file format.
        cause = str(error).strip().partition("\n")[0]
        raise ModelError(f"cannot load the Whisper model {model_name}: {cause}") from error


class WordErrorScorer:
    """Scores `wer` in percent, weighted by the reference's word count.

    All systems are cut at the same times and decoded in the same `language`, by default the one that Whisper detects
    in the reference.
    """

    def __init__(self, reference: Reference, model_name: str, language: str | None) -> None:
        self.processor, self.network = load_recognizer(model_name)
        if reference.transcript == "":
            raise UnscorableError("the file has no transcript")
        source = reference.noisy if reference.clean is None else reference.clean
        check_signal(source, "reference")
        boundaries = split_at_pauses(compute_frame_energy(source, FRAME_SAMPLES), SEGMENT_FRAMES, PAUSE_FRAMES)
        self.spans = [slice(*span) for span in pairwise([*(FRAME_SAMPLES * index for index in boundaries[:-1]), None])]
        self.options: dict[str, str] = {}
        self.language = self.select_language(source, model_name, language)
        text = self.transcribe_waveform(reference.get_clean()) if reference.transcript is None else reference.transcript
        self.words = self.split_words(text)
        if not self.words:
            raise UnscorableError("the reference has no words")

    @torch.inference_mode()
    def select_language(self, waveform: Waveform, model_name: str, language: str | None) -> str:
        """Return the code of `language`, or of the language of `waveform`, and set the decoding options for it."""
        token_ids = getattr(self.network.generation_config, "lang_to_id", None) or {f"<|{ENGLISH}|>": 0}
        codes = {token_id: token.strip("<|>") for token, token_id in token_ids.items()}
        if language is not None and language not in codes.values():
            raise SettingError(f"language is {language!r}, but {model_name} has {', '.join(sorted(codes.values()))}")
        if len(codes) == 1:
            return ENGLISH
        if language is None:
            features = self.extract_features(waveform[self.spans[0]]).input_features
            language = codes[int(self.network.detect_language(features))]
        self.options = {"language": language, "task": "transcribe"}
        return language

    def extract_features(self, samples: Waveform) -> Any:
        """Return the network's inputs for at most 30 s of `samples`."""
        return self.processor(samples, sampling_rate=WIDE_BAND_RATE, return_tensors="pt", return_attention_mask=True)

    @torch.inference_mode()
    def transcribe_waveform(self, waveform: Waveform) -> str:
        """Return the text of `waveform`. Digital silence has none, whatever Whisper would invent for it."""
        texts = []
        for samples in (waveform[span] for span in self.spans):
            if samples.any():
                token_limit = EXTRA_TOKEN_COUNT + TOKENS_PER_SECOND * len(samples) // WIDE_BAND_RATE
                tokens = self.network.generate(
                    **self.extract_features(samples), **self.options, max_new_tokens=token_limit, num_beams=1
                )
                texts += self.processor.batch_decode(tokens, skip_special_tokens=True)
        return " ".join(texts)

    def split_words(self, text: str) -> list[str]:
        """Normalize case and punctuation, and in English numbers and spelling, and return the words."""
        tokenizer = self.processor.tokenizer
        words = (tokenizer.normalize(text) if self.language == ENGLISH else tokenizer.basic_normalize(text)).split()
        return list("".join(words)) if self.language in UNSPACED_LANGUAGES else words

    def __call__(self, estimate: Waveform) -> dict[str, DetailedScore]:
        """Return the score of `estimate`."""
        check_signal(estimate, allow_silence=True)
        hypothesis = self.split_words(self.transcribe_waveform(estimate))
        return {"wer": DetailedScore(100.0 * jiwer.wer(" ".join(self.words), " ".join(hypothesis)), len(self.words))}
