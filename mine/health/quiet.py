"""Why a parameter's gradient stays missing, zero or tiny, and whether that is a fault."""

from collections.abc import Mapping

from torch import nn

from mine.health.audit import Audit
from mine.health.findings import Finding, Findings, listed
from mine.health.ignore import Ignore, how_to_ignore, patterns_for
from mine.health.locate import clean, stored_values
from mine.health.trends import FAINT, MISSING, Trend

PATIENCE = 40  # steps; a zero-initialised layer keeps the gradient from those before it for the first few


def judge_quiet(
    model: nn.Module,
    parameters: Mapping[str, nn.Parameter],
    trend: Trend,
    steps: int,
    audit: Audit,
    ignore: Ignore,
    findings: Findings,
) -> list[Finding]:
    """Findings for those of one optimizer's `parameters` that have been quiet for `steps` steps.

    Spare parts are no finding, and get a note.
    """
    blocked, offsets = audit.functions.blocked, audit.leaves.offsets
    peaks = {name: peak for name, (count, peak) in trend.quiet.items() if count >= steps and name in parameters}
    loud = [name for name in parameters if name not in peaks]
    in_eval = {clean(name) for name, module in model.named_modules() if not module.training and model.training}
    never: list[str] = []
    stopped: list[str] = []
    faint: list[str] = []
    spare: list[str] = []
    detached: list[str] = []
    for name, peak in peaks.items():
        if name in ignore:
            continue
        parameter, module = parameters[name], name.rpartition(".")[0]
        module_learns = any(other.startswith(f"{module}." if module else "") for other in loud)
        is_offset = "bias" in name.rpartition(".")[2] or id(parameter) in offsets
        if peak == MISSING and id(parameter) in audit.spares.spare and name not in trend.worked:
            spare.append(name)
            continue
        if peak == MISSING and module in in_eval:
            detached.append(name)  # perhaps frozen by eval mode and no_grad, as in Lightning's recipe
            continue
        if peak == 0 and is_offset and module_learns and id(parameter) not in blocked:
            continue  # the loss ignores shifts, as Donsker-Varadhan does, and the gradient cancels exactly
        if peak > 0 or _norm_underflows(parameter):
            faint += [] if module_learns or trend.converged else [name]
        else:
            (stopped if name in trend.worked else never).append(name)

    def no_gradient(names: list[str], fatal: bool) -> list[Finding]:
        if not names:
            return []
        missing = all(peaks[name] == MISSING for name in names)
        blocker = next((blocked[key] for name in names if (key := id(parameters[name])) in blocked), None)
        state = "has been missing" if missing else "has been zero"
        span = "since training began" if fatal else f"for the last {steps} steps"
        message = f"the gradient of {listed(names)} {state} {span}, so it does not train. {_cause(missing, blocker)}"
        return [Finding("no_gradient", names[0], f"{message} {how_to_ignore(names, model)}", fatal)]

    if spare and findings.wants("no_gradient"):
        parts = listed([pattern.removesuffix(".*") for pattern in patterns_for(spare, model)])
        findings.note(f"{parts} is a spare part of a library's model: the loss does not use it, so it does not train.")

    # A part that has trained before may be resting by design, as when tasks take turns.
    found = no_gradient(never, fatal=True) + no_gradient(stopped, fatal=False)
    return found + _detached(detached, model) + _vanishing(faint, steps)


def erased(names: list[str]) -> Finding:
    message = (
        f"the backward pass gives {listed(names)} a gradient, but it is gone by the step, so it does not train. "
        "zero_grad() is called between the two. Call it before the backward pass, or after the step."
    )
    return Finding("no_gradient", names[0], message)


def _norm_underflows(parameter: nn.Parameter) -> bool:
    return parameter.grad is not None and bool(stored_values(parameter.grad).nan_to_num().any())


def _cause(missing: bool, blocker: str | None) -> str:
    if blocker:
        return f"The backward of {blocker} returns None or zeros for it. Return the gradient for that input."
    if missing:
        return (
            "It is unused, or .detach(), torch.no_grad() or an integer operation stands between it and the loss. "
            "Connect it to the loss, or freeze it with .requires_grad_(False)."
        )
    return (
        "Something flat stands between it and the loss: a dead ReLU, a clamp, round() or a factor of 0. "
        "Remove that, change the initialisation, or freeze it with .requires_grad_(False)."
    )


def _detached(names: list[str], model: nn.Module) -> list[Finding]:
    if not names:
        return []
    parts = listed([pattern.removesuffix(".*") for pattern in patterns_for(names, model)])
    message = (
        f"{parts} is in the optimizer, but it is in eval mode and gets no gradient, so it does not train. Its output "
        "is detached, computed under torch.no_grad(), or unused. To train it, keep the output attached and call "
        f".train(). To freeze it, call .requires_grad_(False). {how_to_ignore(names, model)}"
    )
    return [Finding("detached_backbone", names[0], message)]


def _vanishing(names: list[str], steps: int) -> list[Finding]:
    if not names:
        return []
    message = (
        f"the gradient's norm in {listed(names)} has been under {FAINT:g} for {steps} steps, too small to train it. "
        "Saturated activations, a deep stack without residual connections or a tiny loss are the usual causes. "
        "Standardise the inputs, add normalisation or residual connections, or scale the loss up."
    )
    return [Finding("vanishing_gradient", "", message)]
