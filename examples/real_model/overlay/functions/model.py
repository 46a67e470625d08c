"""SmolLM2, on the llama.cpp server that the demo starts."""

import os

from stepward.models import OpenAIModel

model = OpenAIModel(
    "smollm2",
    base_url=os.environ["LLAMA_URL"],
    temperature=0,
    max_tokens=100,
    additional_fields={"parallel_tool_calls": False},
)
