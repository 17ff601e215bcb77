# A dense denoising autoencoder over single frames of the power spectrum.
# Every top-level key is also a command-line option, as in `--lr 0.001`.

# Corpus and output
data_directory: null  # LibriSpeech or any directory of speech; null selects the demo corpus
noise_directory: null  # DEMAND or any directory of noise
manifest_directory: null  # output of `dse-sb prepare`; null prepares manifests inside output_directory
output_directory: null  # null selects results/<recipe>/<hash of the settings>
download: false  # download Mini LibriSpeech and DEMAND where no directory is given
sample_rate: 16000  # Hz; files at other rates are resampled

# Training pairs
snrs_db: [0, 5, 10]  # each mixture has one of these signal-to-noise ratios
segment_seconds: 2.0  # duration of a training example, rounded to whole blocks
augmentations: []  # see docs/augmentation.md
remixer: null  # transforms each training batch on the device

# Optimization
seed: 1234  # determines the initial weights, the order of the data and the noise
number_of_epochs: 60  # training ends after this many epochs
time_limit_minutes: null  # or after this time, if it comes first
batch_size: 8  # segments per step and process
lr: 0.004  # peak learning rate, which decays linearly to 0 at the first limit
warmup_steps: 50  # steps of linear warm-up, at most a tenth of the run
max_grad_norm: 5.0  # the gradient is clipped to this norm
state_carry_probability: 0.0  # share of batches that a recurrent model starts from the previous batch's state
precision: fp32  # fp32 or bf16, for the model alone
init_from: null  # a model directory to fine-tune, or `pretrained`
fine_tuning_lr: 0.0005  # replaces lr when init_from is set and --lr is not given
opt_class: !name:torch.optim.AdamW  # called with the named parameters and lr
    fused: true

# Validation: the loss and SI-SDR after each epoch
valid_metric: pesq  # selects the best checkpoint: pesq, stoi or si_sdr (also used where pesq is not installed)
valid_utterance_limit: 24  # validate on at most this many utterances
valid_interval_steps: 4000  # minimum number of steps between two computations of pesq or stoi

# Execution: these keys and the two limits may change when a run continues
device: auto  # auto, cpu, cuda or cuda:N
worker_count: null  # data loader processes; null selects a count for the machine
cuda_graph: false  # on a GPU, replay the training step as a CUDA graph
torch_compile: false  # compile the training step with torch.compile, which needs a C++ compiler
ckpt_interval_minutes: 10.0  # time between checkpoints within an epoch
tensorboard: false  # also write the learning curves to <output_directory>/tensorboard

# Method
hop_length: !ref <sample_rate> * 16 // 1000  # STFT hop in samples
window_length: !ref <sample_rate> * 16 // 1000 * 2  # STFT window in samples
hidden_sizes: [192, 192, 192]  # units of each hidden layer
context_blocks: 64  # frames that the running noise estimate spans: a power of two, or 0 for none
prediction: attenuation  # attenuation, or regression for the paper's direct estimate of the clean feature
pretraining_steps: 0  # steps of greedy layer-wise pretraining per hidden layer
disturbance_weight: 0.03  # weight of the loudness error in the loss of an attenuation
envelope_weight: 0.1  # weight of the temporal envelope error in that loss
perceptual_share: 0.25  # share of each batch on which those two are computed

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
