"""One rank of one contestant in programs.py. Every contestant runs this same file."""

import runpy
import time
from pathlib import Path

from peers_worker import Runner, serve

FOLDER = Path(__file__).resolve().with_name("programs")


class ProgramRunner(Runner):
    def prepare(self, name):
        self.program = runpy.run_path(str(FOLDER / f"{name}.py"))
        self.problem = self.program["setup"]()
        self.time()

    def time(self):
        self.result = None
        self.library.barrier()
        start = time.perf_counter()
        self.result = self.program["solve"](*self.problem)
        seconds = time.perf_counter() - start
        self.library.barrier()  # No rank goes to sleep while another needs it.
        return seconds * 1e6

    def wrong(self):
        return not self.program["is_right"](self.result, *self.problem)


if __name__ == "__main__":
    serve(ProgramRunner)
