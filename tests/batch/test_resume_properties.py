"""Random sequences of runs, kills and edits never lose a file or leave a wrong output."""

import os
import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

import pytest
from batch_support import invoke_cli, make_jpeg, read_tree, write_files
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from fuseface.batch.manifest import Manifest

pytestmark = [
    pytest.mark.usefixtures("originals"),
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
]

COMMANDS = [
    "blur in -o out/media",
    "blur in -o out/media --style fill",
    "blur in -o out/media --review out/review",
    "crop in -o out/media",
    "crop in -o out/media --select largest",
    "detect in --draw out/media -o out/faces.csv",
    "detect in -o out/faces.jsonl",
    "detect in -o out/faces.jsonl --threshold 1",
    "detect in --format yolo -o out/media",
]
INPUT_NAMES = ["in/a.jpg", "in/b.jpg", "in/trip/c.jpg"]
UNRELATED_NAMES = ["media/notes.txt", "media/a_9.jpg", "review/sheet-002.jpg"]
OUTPUT_NAMES = ["media/a.jpg", "media/b_2.jpg", "media/a.txt", "faces.jsonl", "review/index.csv"]
KILLED_STATUS = 137

flag_options = st.sampled_from(["", "--resume", "--overwrite", "--resume --overwrite"])
input_names = st.sampled_from(INPUT_NAMES)
expected_outputs = {}


def run_until_killed(command, step_count):
    """Run `command` in a child that exits without cleanup, at its `step_count`th write step."""
    if process_id := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1])
    remaining_steps = iter(range(step_count))

    def add_kill_points(function):
        def wrapper(*arguments, **options):
            if next(remaining_steps, None) is None:
                os._exit(KILLED_STATUS)
            return function(*arguments, **options)

        return wrapper

    try:
        for name in ("commit", "remove_outputs", "set_input"):
            setattr(Manifest, name, add_kill_points(getattr(Manifest, name)))
        Path.replace = add_kill_points(Path.replace)
        os._exit(invoke_cli(command, status=None).status)
    finally:
        os._exit(99)


class BatchMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.parent_directory = Path.cwd()
        os.chdir(tempfile.mkdtemp(dir=self.parent_directory))
        self.inputs = {name: make_jpeg(2, index) for index, name in enumerate(INPUT_NAMES[:2])}
        self.executed_commands = set()
        self.foreign_files = dict.fromkeys(UNRELATED_NAMES, b"foreign")
        write_files(self.inputs | {f"out/{name}": b"foreign" for name in UNRELATED_NAMES})

    def teardown(self):
        os.chdir(self.parent_directory)

    @initialize(command=st.sampled_from(COMMANDS))
    def set_first_command(self, command):
        self.command = command

    @rule(edit_count=st.integers(1, 2), data=st.data())
    def edit_and_resume(self, edit_count, data):
        """Exercise the transition that uniform sampling of the other rules rarely reaches."""
        self.run_command("--resume --overwrite")
        for _ in range(edit_count):
            match data.draw(st.sampled_from(["output", "input", "foreign", "options"])):
                case "output":
                    self.delete_output(data.draw(st.integers(0, 9)))
                case "input":
                    self.change_input(data.draw(input_names), data.draw(st.integers(0, 2)))
                case "foreign":
                    self.write_foreign_file(data.draw(st.sampled_from(OUTPUT_NAMES)))
                case "options":
                    self.change_options(data.draw(st.sampled_from(COMMANDS)))
        self.run_command("--resume")

    @rule(command=st.sampled_from(COMMANDS))
    def change_options(self, command):
        self.command = command

    @rule(name=input_names, face_count=st.integers(-1, 2))
    def change_input(self, name, face_count):
        self.inputs[name] = make_jpeg(face_count) if face_count >= 0 else b"damaged"
        write_files(self.inputs)

    @rule(index=st.integers(0, 9))
    def delete_output(self, index):
        if names := [name for name in read_tree("out") if name not in UNRELATED_NAMES]:
            name = names[index % len(names)]
            Path("out", name).unlink()
            self.foreign_files.pop(name, None)

    @rule(name=st.sampled_from(OUTPUT_NAMES))
    def write_foreign_file(self, name):
        self.foreign_files[name] = b"foreign"
        write_files({f"out/{name}": b"foreign"})

    @rule(flags=flag_options)
    def run_command(self, flags):
        self.prepare_run(flags)
        status = invoke_cli(f"{self.command} {flags}", status=None).status
        if status == 0:
            self.assert_outputs_match_a_fresh_run()
        else:
            assert "--overwrite" not in flags or b"damaged" in self.inputs.values()

    @rule(flags=flag_options, step_count=st.integers(1, 24), resume=st.booleans())
    def kill_command(self, flags, step_count, resume):
        # With these conditions an uninterrupted run would succeed, so a resumed one must too.
        is_empty = read_tree("out").keys() == set(UNRELATED_NAMES)
        must_succeed = (
            is_empty or "--overwrite" in flags
        ) and b"damaged" not in self.inputs.values()
        self.prepare_run(flags)
        # Step 1 and 2 record the start of the run, in up to two manifests.
        assert run_until_killed(f"{self.command} {flags}", step_count + 1) in (
            0,
            1,
            2,
            KILLED_STATUS,
        )
        if resume:
            invocation = invoke_cli(f"{self.command} --resume", status=0 if must_succeed else None)
            if invocation.status == 0:
                self.assert_outputs_match_a_fresh_run()

    @invariant()
    def assert_inputs_and_foreign_files_are_unchanged(self):
        assert {f"in/{name}": content for name, content in read_tree("in").items()} == self.inputs
        assert read_tree("out").items() >= self.foreign_files.items()

    def prepare_run(self, flags):
        """Note the command, and stop protecting the files that --overwrite may name."""
        self.executed_commands.add(self.command)
        if "--overwrite" in flags:
            self.foreign_files = dict.fromkeys(UNRELATED_NAMES, b"foreign")

    def assert_outputs_match_a_fresh_run(self):
        key = self.command, *sorted(self.inputs.items())
        if key not in expected_outputs:
            shutil.copytree("in", "fresh/in")
            with chdir("fresh"):
                invoke_cli(self.command)
                expected_outputs[key] = read_tree("out")
            shutil.rmtree("fresh")
        actual = read_tree("out")
        assert {name: actual.get(name) for name in expected_outputs[key]} == expected_outputs[key]
        if self.command.startswith("crop") and self.executed_commands == {self.command}:
            assert actual.keys() <= {*expected_outputs[key], *UNRELATED_NAMES, *OUTPUT_NAMES}
        if "out/media" in self.command:
            assert not list(Path("out/media").rglob(".*"))


def test_random_sequences_of_runs():
    example_count = int(os.environ.get("FUSEFACE_PROPERTY_EXAMPLES", 30))
    run_state_machine_as_test(
        BatchMachine,
        settings=settings(
            phases=[Phase.generate], max_examples=example_count, stateful_step_count=14
        ),
    )
    assert expected_outputs
