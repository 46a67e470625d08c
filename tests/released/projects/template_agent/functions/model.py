"""The model that deployed agents use. Scenarios script their own, so local runs need no account."""

from stepward.models import BedrockModel

model = BedrockModel("global.amazon.nova-2-lite-v1:0")
