"""test_python.py runs this in Python for Windows. Each check is of something that Windows does in its own way."""

import ctypes
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import netbake
from netbake import files
from netbake.worker import Worker


def error_of(function, *arguments):
    try:
        function(*arguments)
    except netbake.NetbakeError as error:
        return str(error)
    return ""


def check_words_and_paths():
    words = [r"C:\Program Files\LLVM\clang-cl.exe", r"/IC:\O'Brien", '/DNAME="x"']
    assert files.split_words(r""" "C:\Program Files\LLVM\clang-cl.exe" /IC:\O'Brien /DNAME=\"x\" """) == words
    assert files.split_words(files.join_words(words)) == words and files.split_words("") == []
    assert files.relative(r"C:\a\b", r"C:\c") == "../a/b" and files.relative(r"C:\a\b", r"Z:\c") == "C:/a/b"


def check_replacing_an_open_file():
    files.write_text(path := Path("held"), "old")
    threading.Timer(0.2, path.open().close).start()
    files.write_text(path, "new\n")
    assert path.read_bytes() == b"new\n"


def check_workers():
    assert "crashed with exception 0xC0000005" in error_of(Worker("on_windows").call, "crash", {})
    worker, kernel, synchronize = Worker("on_windows", sandbox=tempfile.mkdtemp()), ctypes.windll.kernel32, 0x100000
    child = kernel.OpenProcess(synchronize, False, worker.call("start_child", {}))
    assert kernel.WaitForSingleObject(child, 0) != 0
    assert "it took more than 0.2 seconds" in error_of(worker.call, "hang", {}, 0.2)
    assert kernel.WaitForSingleObject(child, 60_000) == 0, "a worker's child outlived it"


# What the workers are asked to do.


def crash():
    ctypes.windll.kernel32.ExitProcess(ctypes.c_uint32(0xC0000005))


def start_child():
    return subprocess.Popen([sys.executable, "-c", "import time; time.sleep(200)"]).pid


def hang():
    time.sleep(200)


if __name__ == "__main__":
    assert "cannot be loaded into Python on Windows" in error_of(netbake.compile, "absent.yaml")
    check_words_and_paths()
    check_replacing_an_open_file()
    check_workers()
    print("done")
