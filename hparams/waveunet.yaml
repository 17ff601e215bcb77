# A Wave-U-Net over half-overlapping windows of the waveform.
# Every key is also a command-line option, as in `--lr 0.001`. `--help` lists those that are left at their defaults.

# Corpus and output
data_directory: null  # LibriSpeech or any directory of speech; null selects the demo corpus
noise_directory: null  # DEMAND or any directory of noise
output_directory: null  # null selects results/<recipe>/<hash of the settings>
download: false  # download Mini LibriSpeech and DEMAND where no directory is given
sample_rate: 16000  # Hz; files at other rates are resampled

# Training pairs
snrs_db: [0, 5, 10]  # each mixture has one of these signal-to-noise ratios
segment_seconds: 1.0  # duration of a training example, rounded to whole blocks
augmentations: []  # see docs/augmentation.md

# Optimization
seed: 1234  # determines the initial weights, the order of the data and the noise
number_of_epochs: 40  # training ends after this many epochs
time_limit_minutes: null  # or after this time, if it comes first
batch_size: 16  # segments per step and process
lr: 0.002  # peak learning rate, which decays linearly to 0 at the first limit
valid_metric: pesq  # selects the best checkpoint: loss, or any metric of `dse-sb evaluate`

# Method
window_length: !ref <sample_rate> * 4 // 1000 * 256  # samples per window, about 1 s
stride: !ref <sample_rate> * 4 // 1000  # samples per step of the outermost level
channel_counts: [64, 64, 64, 64, 64, 64]  # channels of each inner level
kernel_size: 3  # odd kernel size of the inner levels
snr_weight: 0.005  # weight of the negative SNR in dB in the loss

extractor: !new:dse_sb.data.features.RawWaveformExtractor
    sampling_rate: !ref <sample_rate>
    window_length: !ref <window_length>

model: !new:dse_sb.models.waveunet.WaveUNet
    stride: !ref <stride>
    channel_counts: !ref <channel_counts>
    kernel_size: !ref <kernel_size>

loss: !new:dse_sb.models.losses.WaveformLoss
    sample_rate: !ref <sample_rate>
    snr_weight: !ref <snr_weight>
