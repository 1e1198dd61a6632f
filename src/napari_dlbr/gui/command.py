"""A `dlbr` command in a process of its own, so that a crash cannot take the viewer with it."""

import sys
from collections.abc import Callable

from qtpy.QtCore import QProcess, QProcessEnvironment

from napari_dlbr.backend.processes import kill_tree
from napari_dlbr.gui.worker import Status

_PROGRESS = "progress: "


class Command(Status):
    def __init__(self) -> None:
        super().__init__("Stop")
        self._process = process = QProcess(self)
        environment = QProcessEnvironment.systemEnvironment()
        environment.insert("DLBR_PROGRESS", "lines")
        environment.insert("DLBR_WORDS", "plain")
        environment.insert("PYTHONIOENCODING", "utf-8")
        process.setProcessEnvironment(environment)
        process.setProcessChannelMode(QProcess.ProcessChannelMode.MergedChannels)
        process.readyRead.connect(self._read)
        process.finished.connect(self._end)
        self._said: list[str] = []
        self._then: Callable[[int], None] | None = None
        self._running = running = list[int]()
        self.cancel.clicked.connect(lambda: _stop(running))
        self.destroyed.connect(lambda: _stop(running))

    def start(self, arguments: list[str], then: Callable[[int], None]) -> None:
        """Run `dlbr`. `then` gets the exit status, unless the command is stopped or crashes."""
        self._said, self._then = [], then
        self.set_busy(True)
        self._process.start(sys.executable, ["-m", "napari_dlbr", *arguments])
        self._process.waitForStarted()
        self._running.append(self._process.processId())

    def _read(self) -> None:
        while self._process.canReadLine():
            line = bytes(self._process.readLine().data()).decode(errors="replace").strip()
            if line.startswith(_PROGRESS):
                stage, _, percent = line.removeprefix(_PROGRESS).rpartition(" ")
                self.show_progress(stage, int(percent.rstrip("%")))
            elif line:
                self._said.append(line.removeprefix("dlbr: "))

    def _end(self, status: int, how: QProcess.ExitStatus) -> None:
        stopped, crashed = not self._running, how == QProcess.ExitStatus.CrashExit
        self._running.clear()
        self.set_busy(False)
        if stopped or crashed:
            cause = "Stopped." if stopped else "The process died, perhaps for lack of memory."
            self.say(f"{cause} Start it again to resume.")
        elif self._then is not None:
            self.say("\n".join(self._said[-4:]))
            self._then(status)


def _stop(running: list[int]) -> None:
    while running:
        if pid := running.pop():
            kill_tree(pid)
