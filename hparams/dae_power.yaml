# A dense denoising autoencoder over single frames of the power spectrum.
# Every key is also a command-line option, as in `--lr 0.001`. `--help` lists those that are left at their defaults.

# Corpus and output
data_directory: null  # LibriSpeech or any directory of speech; null selects the demo corpus
noise_directory: null  # DEMAND or any directory of noise
output_directory: null  # null selects results/<recipe>/<hash of the settings>
download: false  # download Mini LibriSpeech and DEMAND where no directory is given
sample_rate: 16000  # Hz; files at other rates are resampled

# Training pairs
snrs_db: [0, 5, 10]  # each mixture has one of these signal-to-noise ratios
segment_seconds: 2.0  # duration of a training example, rounded to whole blocks
augmentations: []  # see docs/augmentation.md

# Optimization
seed: 1234  # determines the initial weights, the order of the data and the noise
number_of_epochs: 60  # training ends after this many epochs
time_limit_minutes: null  # or after this time, if it comes first
batch_size: 8  # segments per step and process
lr: 0.004  # peak learning rate, which decays linearly to 0 at the first limit
valid_metric: pesq  # selects the best checkpoint: loss, or any metric of `dse-sb evaluate`

# Method
hop_length: !ref <sample_rate> * 16 // 1000  # STFT hop in samples
window_length: !ref <sample_rate> * 16 // 1000 * 2  # STFT window in samples
hidden_sizes: [192, 192, 192]  # units of each hidden layer
context_blocks: 64  # frames that the running noise estimate spans: a power of two, or 0 for none
prediction: attenuation  # attenuation, or regression for the paper's direct estimate of the clean feature
pretraining_steps: 0  # steps of greedy layer-wise pretraining per hidden layer
disturbance_weight: 0.03  # weight of the loudness error in the loss of an attenuation
envelope_weight: 0.1  # weight of the temporal envelope error in that loss
perceptual_share: 0.25  # fraction of each batch on which those two are computed

extractor: !new:dse_sb.data.features.PowerSpectrumExtractor
    sampling_rate: !ref <sample_rate>
    window_length: !ref <window_length>
    hop_length: !ref <hop_length>

model: !new:dse_sb.models.dense.DenseAutoencoder
    band_count: !ref <window_length> // 2 + 1
    feature_scale: power
    hidden_sizes: !ref <hidden_sizes>
    prediction: !ref <prediction>
    context_blocks: !ref <context_blocks>

loss: !new:dse_sb.models.losses.SpectralLoss
    extractor: !ref <extractor>
    prediction: !ref <prediction>
    disturbance_weight: !ref <disturbance_weight>
    envelope_weight: !ref <envelope_weight>
    perceptual_share: !ref <perceptual_share>

pretraining: !name:dse_sb.training.pretraining.pretrain_layers
    step_count: !ref <pretraining_steps>
