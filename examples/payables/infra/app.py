"""Accounts payable on AWS: Stepward, where invoices come in, the books, and who may do what."""

from pathlib import Path

from aws_cdk import App, CfnOutput, Duration, Stack
from aws_cdk import aws_dynamodb as dynamodb
from aws_cdk import aws_iam as iam
from aws_cdk import aws_s3 as s3
from aws_cdk import aws_sns as sns
from aws_cdk import aws_sqs as sqs

from stepward_infra import Stepward, ToolProps

#: All that each tool may do, and to which table.
ACCESS = {
    "find_order": ("orders", ["GetItem"]),
    "find_order_line": ("orders", ["GetItem"]),
    "reserve_budget": ("orders", ["GetItem", "UpdateItem"]),
    "release_budget": ("orders", ["UpdateItem"]),
    "pay_invoice": ("payments", ["PutItem"]),
}

app = App()
stack = Stack(app, "Payables")

inbox = s3.Bucket(stack, "Inbox", enforce_ssl=True, block_public_access=s3.BlockPublicAccess.BLOCK_ALL)
refused = sqs.Queue(stack, "Refused", enforce_ssl=True, retention_period=Duration.days(14))
invoices = sqs.Queue(
    stack,
    "Invoices",
    enforce_ssl=True,
    visibility_timeout=Duration.minutes(3),
    dead_letter_queue=sqs.DeadLetterQueue(queue=refused, max_receive_count=5),
)
approvals = sns.Topic(stack, "Approvals", enforce_ssl=True)
tables = {
    name: dynamodb.Table(
        stack,
        name.title(),
        partition_key=dynamodb.Attribute(name="id", type=dynamodb.AttributeType.STRING),
        billing_mode=dynamodb.BillingMode.PAY_PER_REQUEST,
        point_in_time_recovery_specification={"point_in_time_recovery_enabled": True},
    )
    for name in ("orders", "payments")
}

kit = Stepward(
    stack,
    "Agents",
    root=Path(__file__).parents[1],
    file_sources=[inbox],
    topic=approvals,
    tools={
        tool: ToolProps(environment={f"{table.upper()}_TABLE": tables[table].table_name})
        for tool, (table, _) in ACCESS.items()
    },
)
kit.consume(invoices, "payables", key="invoice")
for tool, (table, actions) in ACCESS.items():
    tables[table].grant(kit.tool(tool), *(f"dynamodb:{action}" for action in actions))

# Whom the account lets assume one of these plays that part.
warehouse, buyers, controllers = (
    iam.Role(stack, name, assumed_by=iam.AccountRootPrincipal()) for name in ("Warehouse", "Buyers", "Controllers")
)
kit.grant(warehouse, "signal")
kit.grant(buyers, "approver", groups=["buyers"])
kit.grant(controllers, "approver", "operator", groups=["controllers"])

for name, value in {
    "InboxBucket": inbox.bucket_name,
    "InvoicesQueue": invoices.queue_url,
    "RefusedQueue": refused.queue_url,
    "OrdersTable": tables["orders"].table_name,
    "PaymentsTable": tables["payments"].table_name,
    "ApprovalsTopic": approvals.topic_arn,
    "WarehouseRole": warehouse.role_arn,
    "BuyersRole": buyers.role_arn,
    "ControllersRole": controllers.role_arn,
}.items():
    CfnOutput(stack, name, value=value)

app.synth()
