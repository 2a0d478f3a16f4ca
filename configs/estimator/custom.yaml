# A subclass of mine.Estimator. Set its fields with +estimator.NAME=VALUE.
name: custom
_target_: null
