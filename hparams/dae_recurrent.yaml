# A causal recurrent autoencoder, with defaults that suit a CPU. With --init_from, it fine-tunes a shipped model.
# Every key is also a command-line option, as in `--lr 0.001`. `--help` lists those that are left at their defaults.

# Corpus and output
data_directory: null  # LibriSpeech or any directory of speech; null selects the demo corpus
noise_directory: null  # DEMAND or any directory of noise
output_directory: null  # null selects results/<recipe>/<hash of the settings>
download: false  # download Mini LibriSpeech and DEMAND where no directory is given
sample_rate: 16000  # Hz; files at other rates are resampled

# Training pairs
snrs_db: [-5, -2, 0, 3, 5, 8, 11, 15, 20, 26]  # each mixture has one of these signal-to-noise ratios
segment_seconds: 1.5  # duration of a training example, rounded to whole blocks
augmentations: []  # see docs/augmentation.md
remixer: !new:dse_sb.data.remixing.Remixer  # varies each training batch on the device; probabilities are per row
    sample_rate: !ref <sample_rate>
    speech_speed_range: [0.85, 1.18]
    noise_speed_range: [0.7, 1.4]
    speech_equalizer_db: 3.0
    noise_equalizer_db: 7.0
    reverb_probability: 0.15
    pause_probability: 0.08
    second_noise_probability: 0.3
    babble_probability: 0.18
    synthetic_probability: 0.14
    knock_probability: 0.1
    clean_probability: 0.12
    rumble_probability: 0.5  # of the clean rows
    wide_variation_probability: 0.14
    band_limit_probability: 0.12
    leading_silence_probability: 0.04
    snr_jitter_db: 2.5
    level_range_dbfs: [-55.0, -12.0]

# Optimization
seed: 1234  # determines the initial weights, the order of the data and the noise
number_of_epochs: 30  # training ends after this many epochs
time_limit_minutes: null  # or after this time, if it comes first
batch_size: 8  # segments per step and process
lr: 0.005  # peak learning rate, which decays linearly to 0 at the first limit
max_grad_norm: 0.3  # the gradient is clipped to this norm
state_carry_probability: 0.5  # fraction of batches that a recurrent model starts from the previous batch's state
opt_class: !name:dse_sb.training.optimizer.MuonAdamW  # called with the named parameters and lr
    weight_decay: 0.03
    betas: [0.9, 0.98]
    adamw_names: [embedding, head]
valid_metric: pesq  # selects the best checkpoint: loss, or any metric of `dse-sb evaluate`
valid_utterance_limit: 48  # validate on at most this many utterances
valid_interval_steps: 1000  # minimum number of steps between two computations of that metric
cuda_graph: true  # on a GPU, replay the training step as a CUDA graph

# Method
extractor: !new:dse_sb.data.complex_spectrum.ComplexSpectrumExtractor  # 32 ms frames; the model receives 0 to 8 kHz
    sampling_rate: !ref <sample_rate>
    hop_seconds: 0.016
    bin_count: 256

model: !new:dse_sb.models.recurrent.RecurrentAutoencoder
    width: 48
    block_count: 3
    summary_width: 8
    context_width: 160
    band_counts: [16, 4, 4]
    band_widths: [4, 16, 32]

loss: !new:dse_sb.models.speech_loss.SpeechLoss  # compressed spectral error, plus the weighted terms below
    extractor: !ref <extractor>
    frame_seconds: [0.032]
    complex_weight: 0.3
    snr_weight: 0.006
    disturbance_weight: 0.05
    intelligibility_weight: 1.5
