"""The recipe key `remixer`: all variations of speech and noise, from one list of arguments."""

from collections.abc import Sequence
from dataclasses import dataclass

from speechbrain.utils.data_pipeline import DynamicItem

from dse_sb.data.augmentation.variation import BandLimit, LevelVariation, NoiseRemoval, NoiseVariation, SpeechVariation


@dataclass
class Remixer:
    """The arguments of five dynamic items, which describe them.

    `reverb_probability` is the default of the recipe's `room_probability`.
    """

    sample_rate: int
    speech_speed_range: Sequence[float] = (0.85, 1.18)
    noise_speed_range: Sequence[float] = (0.7, 1.4)
    speech_equalizer_db: float = 3.0
    noise_equalizer_db: float = 7.0
    reverb_probability: float = 0.15
    pause_probability: float = 0.08
    second_noise_probability: float = 0.3
    babble_probability: float = 0.18
    synthetic_probability: float = 0.14
    knock_probability: float = 0.08
    clean_probability: float = 0.05
    band_limit_probability: float = 0.1
    leading_silence_probability: float = 0.04
    snr_jitter_db: float = 2.5
    level_range_dbfs: Sequence[float] = (-55.0, -12.0)
    rumble_probability: float = 0.0
    wide_variation_probability: float = 0.0

    def create_items(self) -> list[DynamicItem]:
        """Return the items in the order in which they run."""
        rate = self.sample_rate
        source_probabilities = (
            self.second_noise_probability,
            self.babble_probability,
            self.synthetic_probability,
            self.knock_probability,
        )
        silence_probabilities = self.pause_probability, self.leading_silence_probability
        return [
            NoiseVariation(rate, self.noise_speed_range, self.noise_equalizer_db, *source_probabilities),
            NoiseRemoval(rate, self.clean_probability, self.rumble_probability),
            SpeechVariation(rate, self.speech_speed_range, self.speech_equalizer_db, self.wide_variation_probability),
            BandLimit(rate, self.band_limit_probability),
            LevelVariation(rate, self.level_range_dbfs, self.snr_jitter_db, *silence_probabilities),
        ]
