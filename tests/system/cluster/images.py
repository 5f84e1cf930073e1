"""What deploy/Dockerfile puts in each target, rebuilt from this environment's packages with no container engine."""

import re
import shlex
import sysconfig
import venv
from importlib.metadata import distribution
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

DOCKERFILE = Path(__file__).parents[3] / "deploy" / "Dockerfile"


def instructions(target):
    """The lines that make a target's CPU variant, from its base onwards."""
    text = DOCKERFILE.read_text().replace("\\\n", " ").replace("${VARIANT}", "cpu")
    stage = re.search(rf"^FROM (\S+) AS {target}\n(.*?)(?=^FROM |\Z)", text, re.MULTILINE | re.DOTALL)
    parent, body = stage.groups()
    return ([] if parent == "${BASE}" else instructions(parent)) + body.splitlines()


def packages(target):
    """The distributions that the target installs, and all that they require."""
    installs = [line for line in instructions(target) if line.startswith("RUN pip install") and "--no-deps" not in line]
    wanted = [Requirement(word) for line in installs for word in shlex.split(line)[3:]]
    seen, found = set(), {}
    while wanted:
        requirement = wanted.pop()
        package = distribution(requirement.name)
        found[canonicalize_name(package.name)] = package
        for extra in {"", *requirement.extras}:
            if (package.name, extra) not in seen:
                seen.add((package.name, extra))
                required = map(Requirement, package.requires or [])
                wanted += [one for one in required if not one.marker or one.marker.evaluate({"extra": extra})]
    return found


def environment(target):
    """The variables that the target sets for mcbm."""
    words = (word for line in instructions(target) if line.startswith("ENV ") for word in shlex.split(line)[1:])
    return dict(word.split("=", 1) for word in words if word.startswith(("MCBM_", "HF_", "XDG_")))


def build(target, folder):
    """Makes a virtual environment that has the target's packages and no others, and returns its `bin`."""
    if not folder.exists():
        venv.create(folder, symlinks=True)
        site = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
        installed = [*packages(target).values(), distribution("mcbm")]
        tops = {file.parts[0]: package.locate_file(file.parts[0]) for package in installed for file in package.files}
        for name in tops.keys() - {"..", "__pycache__"}:
            (site / name).symlink_to(tops[name])
        scripts = {file.name: file.locate() for one in installed for file in one.files if file.parent.name == "bin"}
        for source, name in re.findall(
            r"^COPY (\S+) /opt/mcbm/bin/(\S+)", "\n".join(instructions(target)), re.MULTILINE
        ):
            scripts[name] = DOCKERFILE.parents[1] / source
        for name in scripts.keys() & {"mcbm", "torchserve", "start-torchserve"}:
            (folder / "bin" / name).write_text(f"#!{folder}/bin/python\n{scripts[name].read_text()}")
            (folder / "bin" / name).chmod(0o755)
    return folder / "bin"
