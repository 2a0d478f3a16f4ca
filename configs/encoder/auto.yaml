# Each side's encoder follows from its data. `name` chooses one instead, and `_target_` admits your own.
x:
  name: auto  # auto, vector, label, image or sequence
  _target_: null
  backbone: null  # for images or text: a Hugging Face model's name, NAME@REVISION, or folder
  finetune: null  # true: each fold trains its own copy of the backbone
y:
  name: auto
  _target_: null
  backbone: null
  finetune: null

hidden: [48, 48, 48]  # the layers of the vector encoder
widths: [16, 16, 64]  # the convolutions of the image and sequence encoders
noise: 0.3  # for images and sequences against a label: the most noise on the standardised input in training
gem:
  cells: 2  # an image is also pooled in cells × cells parts
  p: 3.0
  per_channel: false
  learning_rate_factor: null  # null: 10 for a shared exponent, 100 for one a channel
pretrained:
  max_tokens: 512  # of a text, or the backbone's own limit if that is lower
  learning_rate: 3e-5  # of a backbone that is fine-tuned
