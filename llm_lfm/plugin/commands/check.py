"""The command that shows whether a model works on this machine."""

import click

from ... import roster
from .terminal import echo_table


@click.command()
@click.argument("model", default=roster.DEFAULT_MODEL)
def check(model: str) -> None:
    """Ask MODEL about drawn shapes, and show its answers, logits, drift and speed

    Fails if wrong image features change no answer, because then the model is not using its pictures.
    """
    from ...engine.preparing import prepare
    from ...engine.self_check import run_check
    from ...engines import load

    prepare(roster.resolve(model), strict=True)
    engine = load(model, cache_mib=0)
    report = run_check(engine)
    click.echo(f"{engine.name}, revision {engine.revision}, {engine.precision}\n\nAnswers")
    has_vision = engine._model.processor.family.has_vision
    rows = [("picture" if has_vision else "told of", "question", "answer", "", "with wrong image features")]
    for item in report.questions:
        verdict = "as expected" if item.is_right else "NOT as expected"
        rows.append((item.picture, item.question, repr(item.answer), verdict, repr(item.shuffled_answer)))
    echo_table(rows if has_vision else [row[:-1] for row in rows], "  ")
    click.echo(f"\nTop {len(report.top_logits)} first-step logits ({report.questions[0].picture})")
    echo_table([(str(top.token), repr(top.text), f"{top.logit:.3f}") for top in report.top_logits], "  ")
    click.echo("\nDrift from fp32, measured during conversion")
    for part, scheme in report.schemes.items():
        figures = (f"{name.replace('_', ' ')} {value:.4f}" for name, value in report.drift.get(part, {}).items())
        click.echo(f"  {part} ({scheme}): {', '.join(figures) or 'none'}")
    if not report.schemes:
        click.echo("  not measured: this model runs as it was published")
    click.echo("\nSpeed")
    click.echo(f"  first token in {report.first_token_seconds:.2f} s, then {report.tokens_per_second:.0f} tokens/s")
    if has_vision and not report.looks_at_pictures:
        raise click.ClickException(
            "Wrong image features changed no answer, so this model is not using its pictures. "
            f"Check its files, or try: llm lfm add {model}-fp32 {model} --precision fp32"
        )
    right = sum(item.is_right for item in report.questions)
    vision_note = "Wrong image features change the answers. " if has_vision else ""
    click.echo(f"\n{vision_note}{right} of {len(report.questions)} answers are as expected.")
