# dae_logmel with augmentation. Listen to its training pairs with `dse-sb preview dae_logmel_augmented -o pairs/`.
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
augmentations:  # see docs/augmentation.md, which also shows AddReverb and AddNoise with their manifests
    - stage: speech
      probability: 0.2
      transform: !new:speechbrain.augment.time_domain.SpeedPerturb
          orig_freq: !ref <sample_rate>
          speeds: [90, 95, 105, 110]
    - stage: noise
      probability: 0.03
      transform: !name:speechbrain.augment.time_domain.pink_noise_like
          alpha_low: 0.0
          alpha_high: 1.0
    - stage: noise
      probability: 0.25
      transform: !new:speechbrain.augment.time_domain.SpeedPerturb
          orig_freq: !ref <sample_rate>
          speeds: [50, 60, 75, 125, 150, 200]
    - stage: noise
      probability: 0.15
      transform: !new:speechbrain.augment.time_domain.DropChunk
          drop_length_low: !ref <sample_rate> // 20
          drop_length_high: !ref <sample_rate> // 4
          drop_count_high: 4
    - stage: noise
      probability: 0.03
      transform: !new:speechbrain.augment.time_domain.DropFreq
          drop_freq_count_high: 2
    - stage: pair
      probability: 0.2
      transform: !new:speechbrain.augment.time_domain.RandAmp
          amp_low: 0.03
          amp_high: 1.0
    - stage: mixture
      probability: 0.03
      transform: !new:speechbrain.augment.time_domain.DoClip
          clip_low: 0.5
          clip_high: 0.9
    - stage: mixture
      probability: 0.03
      transform: !new:speechbrain.augment.time_domain.DropBitResolution
          target_dtype: int8

# Optimization
seed: 1234  # determines the initial weights, the order of the data and the noise
number_of_epochs: 100  # training ends after this many epochs
time_limit_minutes: null  # or after this time, if it comes first
batch_size: 16  # segments per step and process
lr: 0.005  # peak learning rate, which decays linearly to 0 at the first limit
valid_metric: pesq  # selects the best checkpoint: loss, or any metric of `dse-sb evaluate`

# Method
hop_length: !ref <sample_rate> * 16 // 1000  # STFT hop in samples
window_length: !ref <sample_rate> * 16 // 1000 * 2  # STFT window in samples
n_mels: 70  # mel bands
chunks_per_feature: 4  # frames per patch
patch_hop_frames: null  # frames between patches, to overlap them; null is chunks_per_feature
hidden_sizes: [192, 192, 192]  # units of each hidden layer
context_blocks: 32  # patches that the running noise estimate spans: a power of two, or 0 for none
prediction: attenuation  # attenuation, or regression for the paper's direct estimate of the clean feature
pretraining_steps: 0  # steps of greedy layer-wise pretraining per hidden layer
disturbance_weight: 0.03  # weight of the loudness error in the loss of an attenuation
envelope_weight: 0.1  # weight of the temporal envelope error in that loss
perceptual_share: 0.125  # fraction of each batch on which those two are computed

extractor: !new:dse_sb.data.features.LogMelPowerSpectrumExtractor
    sampling_rate: !ref <sample_rate>
    window_length: !ref <window_length>
    hop_length: !ref <hop_length>
    n_mels: !ref <n_mels>
    chunks_per_feature: !ref <chunks_per_feature>
    patch_hop_frames: !ref <patch_hop_frames>

model: !new:dse_sb.models.dense.DenseAutoencoder
    band_count: !ref <n_mels>
    frame_count: !ref <chunks_per_feature>
    feature_scale: log_power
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
