# scikit-learn's 1,797 images of digits, against their labels.
defaults: [_common, _self_]

source: digits
