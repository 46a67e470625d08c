"""The model of a deployed stack. Scenarios bring their own script."""

from stepward.models import BedrockModel

model = BedrockModel("us.amazon.nova-pro-v1:0")
