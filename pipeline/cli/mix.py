"""`maskmill mix`: what each phase of a mixture takes from each source."""

import argparse
import collections
from collections.abc import Iterator
from typing import Any

from maskmill.pipeline.cli.options import AddCommand
from maskmill.pipeline.console.escaping import print_result, printable
from maskmill.pipeline.console.summary import counted

#: Up to about four passes, repeated text is nearly as good as new text (Muennighoff et al., 2023).
_MANY_PASSES = 4


def add_mix_command(add: AddCommand) -> None:
    command = add("mix", _mix, "show each phase's shares, tokens and passes for a mixture")
    command.add_argument("mixture", metavar="FILE.toml", help="the mixture (docs/mixtures.md)")


def _mix(arguments: argparse.Namespace) -> int:
    summary = _summary(arguments.mixture)
    print_result(summary, map(printable, _lines(summary)), as_json=arguments.json)
    return 0


def _summary(path: str) -> dict[str, Any]:
    from maskmill.loader.mixture.held_out import count_held_out, held_out_ids
    from maskmill.loader.mixture.sources import open_mixture

    sources, plans = open_mixture(path)
    phases, passes = [], collections.defaultdict[str, float](float)
    for plan in plans:
        tokens, used = plan.tokens, []
        for source, share in sorted(zip(plan.sources, plan.shares, strict=True), key=lambda pair: -pair[1]):
            taken = share * tokens
            used.append(
                {"name": source.name, "share": share, "tokens": round(taken), "passes": taken / source.tokens}
            )
            passes[source.name] += taken / source.tokens
        phases.append(
            {
                "tokens": tokens,
                "rows": plan.rows,
                "length": plan.width,
                "masked_lm_prob": plan.masked_lm_prob,
                "sources": used,
            }
        )
    warnings = [
        f"{name!r} is repeated {count:,.1f} times over the run; lower its share, or add text to it"
        for name, count in passes.items()
        if round(count, 1) > _MANY_PASSES
    ]
    warnings += [f"no phase uses {source.name!r}" for source in sources if source.name not in passes]
    held_out = held_out_ids(sources, plans)
    left_out = {s.name: count_held_out(s, held_out) if s.name in passes else 0 for s in sources}
    return {
        "tokens": sum(plan.tokens for plan in plans),
        "phases": phases,
        "sources": [
            {
                "name": s.name,
                "path": s.split.folder,
                "tokens": s.tokens,
                "passes": passes[s.name],
                "in_validation": left_out[s.name],
            }
            for s in sources
        ],
        "warnings": warnings,
    }


def _lines(summary: dict[str, Any]) -> Iterator[str]:
    width = max(len("source"), *(len(source["name"]) for source in summary["sources"]))
    for number, phase in enumerate(summary["phases"]):
        rates = phase["masked_lm_prob"]
        shown = " to ".join(
            f"{rate * 100:g}%" for rate in (rates if isinstance(rates, tuple) else [rates or 0])
        )
        masks = f"{shown} masked" if rates else "each source's own masks"
        yield f"phase {number}: {phase['tokens']:,} tokens, {phase['rows']:,} rows of length {phase['length']}, {masks}"
        yield f"  {'source':{width}} {'share':>10} {'tokens':>18} {'passes':>9}"
        for source in phase["sources"]:
            name, share, tokens, passes = source.values()
            yield f"  {name:{width}} {share * 100:9.3g}% {tokens:18,} {passes:9,.2f}"
    yield f"total: {summary['tokens']:,} tokens"
    for source in (source for source in summary["sources"] if source["in_validation"]):
        documents = counted(source["in_validation"], "document")
        yield f"left out: {documents} of {source['name']!r}, which another source holds out for validation"
    yield from (f"warning: {warning}" for warning in summary["warnings"])
