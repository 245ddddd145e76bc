"""`fruit-perception demo`."""

from importlib.util import find_spec
from pathlib import Path

import click

from fruit_perception.errors import InputError


@click.command()
@click.option(
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    default="fruit_demo.png",
    show_default=True,
    help="Output image, PNG or JPEG.",
)
@click.option(
    "--record",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Write the frames to a small ROS 2 bag instead of running the nodes. This does not need ROS.",
)
def demo(output: Path, record: Path | None) -> None:
    """Run the real nodes on a simulated orchard, and print their errors."""
    if record:
        from fruit_perception.simulation.demo_drive import FRAME_COUNT, record_demo_bag

        record_demo_bag(record)
        click.echo(f"Wrote {FRAME_COUNT} stereo pairs to {record}, for 'replay' and 'doctor'.")
        return
    if output.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise InputError(f"--output is {output}; expected a name that ends in .png or .jpg")
    if not (find_spec("rclpy") and find_spec("fruit_perception.msg")):
        raise InputError("the demo needs ROS 2: run 'make demo' in the checkout, or source a colcon install")
    from fruit_perception.testing.demo import run_demo

    scores = run_demo(output, click.echo)
    click.echo("\nErrors against the ground truth:")
    for phase, score in scores.items():
        click.echo(f"  {phase}: {score}")
    click.echo(f"\nSaved {output}, with the last frame of each phase.")
