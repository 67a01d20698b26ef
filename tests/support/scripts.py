"""Generates launchers from the forms in which people write them. Each passes some arguments to `python main.py`."""

import random

FLAGS = (
    "--fast",
    "--lowvram",
    "--listen",
    "--port 8189",
    "--reserve-vram 1.5",
    "--cuda-device 1",
    "--fast fp16_accumulation",
)
NAMES = ("ARGS", "OPTS", "extra")


class _Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.count = 0

    def pick(self, *choices):
        return self.random.choice(choices)

    def several(self, make, least, most):
        return [make() for _ in range(self.random.randint(least, most))]

    def flags(self):
        return " ".join(self.several(lambda: self.pick(*FLAGS), 1, 2))


class Batch(_Generator):
    def script(self):
        self.delayed = self.pick(True, False)
        lines = [self.pick("@echo off", "@ECHO OFF"), *(["setlocal EnableDelayedExpansion"] if self.delayed else [])]
        lines += [f"set {name}={self.flags()}" for name in NAMES[:2]]
        lines += self.several(self.statement, 1, 4)
        return "\n".join([*lines, self.start(), "exit /b", ":more", 'set "ARGS=%ARGS% %~1 %2"', "goto :eof", ""])

    def variable(self):
        name = self.pick(*NAMES)
        return self.pick(f"%{name}%", f"%{name.lower()}%", f"!{name}!" if self.delayed else f"%{name}%")

    def assignment(self):
        name, value = self.pick(*NAMES), self.pick(self.flags(), f"{self.variable()} {self.flags()}")
        return self.pick(f"set {name}={value}", f'set "{name}={value}"', f'SET "{name}={value}"')

    def condition(self):
        test = self.pick(
            *("exist main.py", 'exist "no such folder"', 'exist "%~dp0main.py"', f"defined {self.pick(*NAMES)}"),
            *('"%extra%"==""', '/i "a"=="A"', '"a" == "A"', "10 GTR 9", "2 neq 2"),
        )
        negation = self.pick("", "not ")
        return f"/i {negation}{test[3:]}" if test.startswith("/i") else negation + test

    def statement(self):
        self.count += 1
        return self.pick(
            self.assignment(),
            self.assignment(),
            f"if {self.condition()} {self.assignment()}",
            f"if {self.condition()} ({self.assignment()}) else ({self.assignment()})",
            f"if {self.condition()} (\n  {self.assignment()}\n  rem a note\n  {self.assignment()}\n)"
            f" else (\n  {self.assignment()}\n)",
            f"if {self.condition()} goto past{self.count}\n{self.assignment()}\n:past{self.count}",
            f"{self.assignment()}& {self.assignment()}",
            'call :more "--port" 9000',
            'set "ARGS=%ARGS:--fast=--cpu%"',
            "set extra=",
            self.pick("rem python main.py --cpu", ":: python main.py --cpu", "echo python main.py --cpu >nul"),
            'cd /d "%~dp0"',
        )

    def argument(self):
        return self.pick(
            *(self.flags(), self.variable(), self.variable(), "%*", "%OPTS:~0,6%"),
            *('--output-directory "my pictures"', '--user-directory="a & b (c)"', "--tag a^&b", '"--quoted"'),
        )

    def start(self):
        arguments = "".join(self.pick(" ", "  ", " ^\n  ", "^\n ") + self.argument() for _ in range(self.pick(1, 2, 4)))
        python = self.pick("python", "python.exe -s", '"python" -u')
        command = f"{python} {self.pick('main.py', chr(34) + '%~dp0main.py' + chr(34))}{arguments}"
        plain = "^&" not in command and "(" not in command
        return self.pick(
            command,
            f"{command} >log.txt 2>&1",
            f"{command} 2>nul & echo done",
            f"if exist main.py ({command}) else (echo none)",
            f"if not exist main.py (\n exit /b\n)\n{command}",
            f"call {command}" if plain else command,
            f'start "ComfyUI" /b /wait {command}' if plain else command,
        )


class Shell(_Generator):
    def __init__(self, seed, bash):
        super().__init__(seed)
        self.bash = bash

    def script(self):
        lines = ['more() { ARGS="$ARGS $1"; }', *self.several(self.statement, 1, 5), self.start(), ""]
        return "\n".join(lines)

    def variable(self):
        name = self.pick(*NAMES)
        return self.pick(f"${name}", f"${{{name}}}", f"${{{name}:---cpu}}", f"${{{name}:+--set}}")

    def assignment(self):
        name = self.pick(*NAMES)
        value = self.pick(f'"{self.flags()}"', f"'{self.flags()}'", f'"{self.variable()} {self.flags()}"', "--fast", "")
        return self.pick("", "export ") + f"{name}={value}"

    def condition(self):
        return self.pick(
            *("[ -f main.py ]", "[ -d venv ]", '[ -z "$extra" ]', '[ "$OPTS" = "--fast" ]', "test 10 -gt 9"),
            *("! [ -f main.py ]", '[ ! -e "$(dirname "$0")/main.py" ]', "true", "false"),
            "[[ -n $ARGS ]]" if self.bash else "true",
        )

    def statement(self):
        return self.pick(
            self.assignment(),
            self.assignment(),
            f"if {self.condition()}; then {self.assignment()}; fi",
            f"if {self.condition()}\nthen\n  {self.assignment()}\n"
            f"elif {self.condition()}; then :\nelse\n  {self.assignment()}\nfi",
            f"{self.condition()} && {self.assignment()} || {self.assignment()}",
            f'case "$OPTS" in\n  --fast*|"") {self.assignment()} ;;\n  *) {self.assignment()} ;;\nesac',
            'for flag in --a "--b 1"; do ARGS="$ARGS $flag"; done',
            f"({self.assignment()})",
            "more --listen  # it's a note",
            "unset extra",
            "# python main.py --cpu",
            "cat >/dev/null <<EOF\npython main.py --cpu\nEOF",
            self.pick('cd "$(dirname "$0")"', 'HERE="$(cd "$(dirname "$0")" && pwd)"'),
            self.pick('LIST=(--a "b c"\n  --d)', "LIST+=(--e)", 'ARGS+=" --f"') if self.bash else ":",
        )

    def argument(self):
        return self.pick(
            *(self.flags(), self.variable(), self.variable(), f'"{self.variable()}"', '"$@"', '"$HERE/out"'),
            *('--output-directory "my pictures"', "--user-directory='a; $b'", r"--tag a\ b", r'"say \"hi\""'),
            '"${LIST[@]}"' if self.bash else "--x",
        )

    def start(self):
        arguments = "".join(self.pick(" ", "  ", " \\\n  ") + self.argument() for _ in range(self.pick(1, 2, 4)))
        command = f"python {self.pick('', '-s ')}main.py{arguments}"
        return self.pick(
            command,
            f"exec {command}",
            f"CUDA_VISIBLE_DEVICES=1 {command} >log.txt 2>&1",
            f"env A=1 {command} | cat # note",
            f"while true; do {command}; break; done",
            f"run() {{\n  {command}\n}}\nrun --given",
            f"[ -f main.py ] && {command} || exit 1",
        )
