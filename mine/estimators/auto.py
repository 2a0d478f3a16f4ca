from mine.estimators.critic.method import CriticEstimator


class AutoEstimator(CriticEstimator):
    aims_at_truth = True


ESTIMATOR = AutoEstimator
