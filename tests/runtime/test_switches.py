"""Process-wide effects: one list, and none that hurts the host."""

import os
import re

import pytest

from tests.support import ROOT, run_python
from tfc import scoped_effects
from tfc.runtime import switches


def files_with(pattern):
    """The command and a cluster's worker are programs, which own their process."""
    package = ROOT / "tfc"
    names = {
        path.relative_to(package).as_posix()
        for path in package.rglob("*.py")
        if re.search(pattern, path.read_text())
    }
    return {name for name in names if not name.startswith(("cli/", "runtime/cluster/task"))}


def test_the_manual_lists_the_switches():
    page = (ROOT / "docs/serving.md").read_text()
    section = page.split("## Process-wide effects")[1].split("\n## ")[0]
    rows = re.findall(r"^\| `?([\w ]+?)`? \|", section, re.MULTILINE)
    assert tuple(rows[1:]) == switches.SWITCHES


def test_every_variable_that_is_set_is_listed():
    text = "".join((ROOT / m.__file__).read_text() for m in (switches, scoped_effects))
    written = r"(?<!def )environment_default\(([^,]+),|environ\[(.+?)\] =|\*\*os.environ, (.+?):"
    names = {"".join(groups) for groups in re.findall(written, text)}
    variables = {vars(switches).get(name, name) for name in names}
    assert variables == {name for name in switches.SWITCHES if "_" in name}


def test_effects_and_threads_have_one_home_each():
    effects = (
        r"putenv|environment_default|environ\[.*\] =|environ\.(update|setdefault|pop)|dup2"
        r"|register_at_fork|cuda\.preload|signal\.signal|os\.(chdir|umask)"
    )
    assert files_with(effects) == {"scoped_effects.py", "runtime/switches.py"}
    assert files_with(r"Thread\(|Timer\(|start_new_thread|ThreadPool") == {"workers.py"}


HOST_THREAD = """
    import os, subprocess, sys, threading, time

    LINE = "W0101 10:00:00.000000 7 port.cc:1] the host's"
    done, children = threading.Event(), []

    def host():
        while not done.wait(0.02):
            os.write(2, f"{LINE}\\n".encode())
            command = ["sh", "-c", "read _; echo a child >&2"]
            children.append(subprocess.Popen(command, stdin=subprocess.PIPE))

    thread = threading.Thread(target=host)
    thread.start()
    g = tfc.Graph()
    tfc.Session(g).run(g.constant(1))
    done.set()
    thread.join()
    for child in children:
        child.communicate()
    print(len(children))
"""


def test_a_host_thread_and_its_children_keep_their_stderr():
    result = run_python(HOST_THREAD, env={"TF_ENABLE_ONEDNN_OPTS": "1"})
    count = int(result.stdout)
    assert count > 2
    assert (result.stderr.count("the host's"), result.stderr.count("a child")) == (count, count)


@pytest.mark.parametrize("memfd", [True, False])
def test_only_tensorflows_own_lines_are_dropped(memfd):
    code = f"""
        import os
        from tfc.runtime.switches import quiet
        if not {memfd}:
            vars(os).pop("memfd_create", None)
        with quiet():
            os.write(2, b"I0000 00:00:1.000000  7 port.cc:153] oneDNN is on\\n")
            os.write(2, b"E0101 10:00:00.000000 7 host.cc:1] native\\nno newline")
    """
    assert run_python(code).stderr == "E0101 10:00:00.000000 7 host.cc:1] native\nno newline"


def test_a_default_lasts_until_the_last_of_overlapping_blocks_ends():
    first, second = (scoped_effects.environment_default("TFC_TEST", "1") for _ in range(2))
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        assert os.system('test "$TFC_TEST" = 1') == 0
    assert os.system('test -z "$TFC_TEST"') == 0
