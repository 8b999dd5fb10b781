"""Prints what the reference reader makes of each file in a JSON list of base64 strings."""

import base64
import json
import sys

import safetensors


def verdict(content: bytes) -> str:
    try:
        name, tensor = safetensors.deserialize(content)[-1]
    except safetensors.SafetensorError:
        return "refused"
    return f"{name} {tensor['dtype']} [{' '.join(map(str, tensor['shape']))}]"


for encoded in json.load(sys.stdin):
    print(verdict(base64.b64decode(encoded)))
