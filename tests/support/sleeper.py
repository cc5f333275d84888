"""An agent that edits a file and then waits. Its run starts quickly, since it needs no model."""

from pathlib import Path

FLAGS = "--setting", "solo", "-a", f"{__file__}:Sleeper"
ASLEEP = Path("asleep")


class Sleeper:
    needs_model = False

    def __init__(self, options): ...

    async def run(self, seat):
        await seat.run("echo '# mine' >>shop/cart.py")
        ASLEEP.touch()
        await seat.run("sleep 600")
