# The shipped offline model, as recipes/pretrained/train_models.py trains it.
# `dse-sb train studio --help` lists all keys; each is also a command-line option, as in `--lr 0.001`.

sample_rate: 16000

# Training pairs
snrs_db: [-5, -2, 0, 2, 4, 6, 8, 10, 12, 14, 17, 20, 24, 30]
segment_seconds: 2.048  # 128 blocks, which is a fast FFT size
remixer: !new:dse_sb.data.remixing.Remixer  # probabilities are per row
    sample_rate: !ref <sample_rate>
    noise_speed_range: [0.6, 1.6]
    noise_equalizer_db: 6.0
    babble_probability: 0.13
    knock_probability: 0.06
    clean_probability: 0.12
    wide_variation_probability: 0.14
    band_limit_probability: 0.1
    pause_probability: 0.1
room_probability: 0.4
room_target: conditioned  # the model learns to keep the room or to remove it, as `dereverb` asks
room_options: {decay_range_seconds: [0.13, 3.5], direct_ratio_range_db: [-10, 15]}

# Optimization
batch_size: 10
lr: 0.001
warmup_steps: 10
max_grad_norm: 0.3
opt_class: !name:dse_sb.training.optimizer.MuonAdamW
    weight_decay: 0.02
    adamw_names: [embedding, head]
cuda_graph: true

# Method
extractor: !new:dse_sb.data.complex_spectrum.ComplexSpectrumExtractor
    sampling_rate: !ref <sample_rate>

model: !new:dse_sb.models.recurrent.BidirectionalAutoencoder  # live's sizes, so that it can start from its weights
    width: 48
    block_count: 3
    summary_width: 8
    context_width: 160
    band_counts: [16, 4, 4]
    band_widths: [4, 16, 32]
    is_conditioned: true
    high_band_width: 48

loss: !new:dse_sb.models.speech_loss.SpeechLoss
    extractor: !ref <extractor>
    frame_seconds: [0.032, 0.064]
    complex_weight: 0.3
    snr_weight: 0.002
    disturbance_weight: 0.015
    intelligibility_weight: 0.5
