"""The HTTP API in front of the API Lambda."""

import json

from aws_cdk import Stack
from aws_cdk import aws_apigatewayv2 as apigateway
from aws_cdk import aws_apigatewayv2_authorizers as authorizers
from aws_cdk import aws_apigatewayv2_integrations as integrations
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_logs as logs
from constructs import Construct

from stepward.api.callers import RIGHTS
from stepward_infra.cdk.options import JwtAuth
from stepward_infra.cdk.roles import acknowledge
from stepward_infra.cdk.storage import RETAINED

#: Where the right `signal` alone admits a caller.
SIGNAL_PATHS = ("/runs/{run_id}/signals/{name}", "/workflows/{workflow}/signals/{name}")

_LOGGED = {
    "at": "requestTime",
    "request_id": "requestId",
    "ip": "identity.sourceIp",
    "method": "httpMethod",
    "route": "routeKey",
    "status": "status",
    "ms": "responseLatency",
    "error": "error.message",
}


class Gateway(Construct):
    """Made before the functions, which are told its address, and given its routes after them."""

    def __init__(
        self,
        scope: Construct,
        name: str,
        auth: JwtAuth | None,
        callbacks: bool,
        throttle: apigateway.ThrottleSettings,
        log_retention: logs.RetentionDays,
    ) -> None:
        super().__init__(scope, "Gateway")
        self._auth, self._callbacks = auth, callbacks
        self.api = apigateway.HttpApi(self, "Api", api_name=name, create_default_stage=False)
        self.stage = self.api.add_stage("Stage", stage_name="$default", auto_deploy=True, throttle=throttle)
        stack = Stack.of(self)
        self.url = f"https://{self.api.api_id}.execute-api.{stack.region}.{stack.url_suffix}"
        fields = _LOGGED | {"caller": "authorizer.claims.sub" if auth else "identity.userArn"}
        fields |= {} if callbacks else {"path": "path"}  # a callback's path is its secret
        group = logs.LogGroup(
            self,
            "AccessLogs",
            # The prefix is as for the machines' group. With the API's id, a retained group is in no later stack's way.
            log_group_name=f"/aws/vendedlogs/apigateway/{name}/{self.api.api_id}",
            retention=log_retention,
            removal_policy=RETAINED,
        )
        resource = self.stage.node.default_child
        assert isinstance(resource, apigateway.CfnStage)
        resource.access_log_settings = apigateway.CfnStage.AccessLogSettingsProperty(
            destination_arn=group.log_group_arn,
            format=json.dumps({key: f"$context.{value}" for key, value in fields.items()}),
        )

    def route_to(self, function: lambda_.IFunction) -> None:
        integration = integrations.HttpLambdaIntegration("Lambda", function, scope_permission_to_route=False)
        authorizer: apigateway.IHttpRouteAuthorizer = authorizers.HttpIamAuthorizer()
        scopes = None
        if auth := self._auth:
            audience = [auth.audience] if isinstance(auth.audience, str) else list(auth.audience)
            authorizer = authorizers.HttpJwtAuthorizer("Jwt", auth.issuer, jwt_audience=audience)
            # Any one of them admits. With none required, API Gateway would accept an ID token.
            scopes = auth.admitting()
            for path in SIGNAL_PATHS:  # the other rights too, for the API to say which one is missing
                self.api.add_routes(
                    path=path,
                    methods=[apigateway.HttpMethod.POST],
                    integration=integration,
                    authorizer=authorizer,
                    authorization_scopes=[f"stepward/{right}" for right in RIGHTS],
                )
        self.api.add_routes(
            path="/{proxy+}", integration=integration, authorizer=authorizer, authorization_scopes=scopes
        )
        if self._callbacks:
            methods = [apigateway.HttpMethod.GET, apigateway.HttpMethod.POST]
            for route in self.api.add_routes(path="/callbacks/{token}", methods=methods, integration=integration):
                acknowledge(route, "APIG4", "The link's 256-bit token is the credential. callbacks=False removes this.")
