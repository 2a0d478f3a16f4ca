# Insist that y is a label.
defaults: [auto, _self_]

y: {name: label}
