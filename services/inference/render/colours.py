"""The colours that the web page, the report and the notebook picture share."""

COLOURS = {
    "ink": "#14263a",
    "quiet": "#5a6b7d",
    "line": "#dfe5eb",
    "paper": "#f3f5f8",
    "towards": "#0d8074",
    "against": "#c9552b",
    "tag": "#eceff3",
    "backdrop": "#e9edf1",
    "axis-line": "#a9b6c3",
    "warning-soft": "#fff4d9",
    "warning": "#694600",
    "danger-soft": "#fdeae4",
    "danger": "#8c2a0b",
    "edited": "#4b4fc4",
}
STYLESHEET = ":root {\n" + "".join(f"  --{name}: {value};\n" for name, value in COLOURS.items()) + "}\n"
