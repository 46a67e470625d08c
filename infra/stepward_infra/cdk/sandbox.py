"""The network of sandboxed tools: no gateway, and endpoints that reach only what a tool needs for its grants."""

from aws_cdk import Fn
from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_route53resolver as resolver
from constructs import Construct

from stepward_infra.cdk.pins import retain
from stepward_infra.cdk.rights import Rights, Statement, allow
from stepward_infra.cdk.roles import acknowledge

_RANGE = "10.0.0.0/16"


class Sandbox(Construct):
    """Built from plain resources, because `ec2.Vpc` asks AWS for the zones at synth. Retained, as its tools are."""

    def __init__(self, scope: Construct, rights: Rights, url_suffix: str) -> None:
        super().__init__(scope, "Sandbox")
        self._region = rights.place.region
        vpc = ec2.CfnVPC(self, "Vpc", cidr_block=_RANGE, enable_dns_support=True, enable_dns_hostnames=True)
        acknowledge(vpc, "VPC7", "It has no gateway and no peer. Traffic can reach only three endpoints.")
        self._vpc = vpc.ref
        routes = ec2.CfnRouteTable(self, "Routes", vpc_id=vpc.ref)
        self._subnets = [self._subnet(number, routes) for number in range(2)]
        # The gateway endpoints have public addresses. The route table is what confines this.
        https = {"ipProtocol": "tcp", "fromPort": 443, "toPort": 443}
        self._group = ec2.CfnSecurityGroup(
            self,
            "Tools",
            vpc_id=vpc.ref,
            group_description="Sandboxed tools",
            security_group_egress=[{**https, "cidrIp": "0.0.0.0/0"}],
        ).attr_group_id
        endpoint_group = ec2.CfnSecurityGroup(
            self,
            "Endpoint",
            vpc_id=vpc.ref,
            group_description="The KMS endpoint",
            security_group_ingress=[{**https, "sourceSecurityGroupId": self._group}],
        )
        gateway = {"vpc_endpoint_type": "Gateway", "route_table_ids": [routes.ref]}
        self._endpoint("dynamodb", allow("dynamodb:GetItem dynamodb:UpdateItem", rights.grants), **gateway)
        self._endpoint("s3", allow("s3:GetObject s3:PutObject", f"{rights.bucket}/tools/*"), **gateway)
        self._endpoint(
            "kms",
            allow("kms:Decrypt", rights.key),
            vpc_endpoint_type="Interface",
            subnet_ids=self._subnets,
            security_group_ids=[endpoint_group.attr_group_id],
            private_dns_enabled=True,
        )
        self._confine_dns(url_suffix)
        retain(self)

    def attach(self, function: lambda_.Function) -> None:
        resource = function.node.default_child
        assert isinstance(resource, lambda_.CfnFunction)
        resource.vpc_config = lambda_.CfnFunction.VpcConfigProperty(
            subnet_ids=self._subnets, security_group_ids=[self._group]
        )
        function.node.add_dependency(self)

    def _subnet(self, number: int, routes: ec2.CfnRouteTable) -> str:
        subnet = ec2.CfnSubnet(
            self,
            f"Subnet{number}",
            vpc_id=self._vpc,
            cidr_block=f"10.0.{number}.0/24",
            availability_zone=Fn.select(number, Fn.get_azs()),
        )
        ec2.CfnSubnetRouteTableAssociation(
            self, f"Subnet{number}Routes", subnet_id=subnet.ref, route_table_id=routes.ref
        )
        return subnet.ref

    def _endpoint(self, service: str, statement: Statement, **options: object) -> None:
        """Without a policy, code with credentials of its own could write to any account's bucket."""
        ec2.CfnVPCEndpoint(
            self,
            service.title(),
            vpc_id=self._vpc,
            service_name=f"com.amazonaws.{self._region}.{service}",
            policy_document={"Version": "2012-10-17", "Statement": [{**statement, "Principal": "*"}]},
            **options,  # type: ignore[arg-type]
        )

    def _confine_dns(self, url_suffix: str) -> None:
        """A VPC's resolver asks the internet whatever the routes say, and a name can carry data."""
        aws = resolver.CfnFirewallDomainList(self, "AwsNames", domains=[f"*.{url_suffix}"])
        others = resolver.CfnFirewallDomainList(self, "OtherNames", domains=["*"])
        rule = resolver.CfnFirewallRuleGroup.FirewallRuleProperty
        rules = resolver.CfnFirewallRuleGroup(
            self,
            "Dns",
            firewall_rules=[
                rule(
                    priority=1,
                    action="ALLOW",
                    firewall_domain_list_id=aws.attr_id,
                    firewall_domain_redirection_action="TRUST_REDIRECTION_DOMAIN",
                ),
                rule(priority=2, action="BLOCK", block_response="NXDOMAIN", firewall_domain_list_id=others.attr_id),
            ],
        )
        resolver.CfnFirewallRuleGroupAssociation(
            self, "DnsRules", firewall_rule_group_id=rules.attr_id, priority=1000, vpc_id=self._vpc
        )
