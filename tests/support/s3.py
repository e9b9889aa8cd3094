"""moto's S3 server, with what it leaves out: redirects to a bucket's region, and planned failures."""

import logging
import re
import sys

from support.serving import FAULTS_PATH, Faults

#: A bucket whose name ends like this lies in that region; all others lie in us-east-1.
OTHER_REGION = "eu-west-1"
_CODES = {301: "PermanentRedirect", 403: "AccessDenied", 500: "InternalError", 503: "SlowDown"}
#: A planned failure may name one of these in place of a status.
REFUSALS = {
    "InvalidRequest": 400,
    "InvalidArgument": 400,
    "InvalidObjectState": 403,
    "MissingContentLength": 411,
    "NotImplemented": 501,
}


def _serve(host="127.0.0.1"):
    from moto.server import DomainDispatcherApplication, create_backend_app
    from werkzeug import Request, Response
    from werkzeug.serving import make_server

    moto, faults = DomainDispatcherApplication(create_backend_app), Faults()

    def error(request, status, headers=None):
        request.get_data()
        body = f"<Error><Code>{_CODES.get(status, status)}</Code><Message>a planned failure</Message></Error>"
        return Response(body, REFUSALS.get(status, status), headers, content_type="application/xml")

    @Request.application
    def answer(request):
        if request.path == FAULTS_PATH:
            return Response(faults.replace(request.get_data()))
        if status := faults.status_for(request.method, request.full_path, request.headers):
            return error(request, status)
        region = OTHER_REGION if request.path.split("/")[1].endswith(OTHER_REGION) else "us-east-1"
        signed = re.search(r"Credential=[^/]+/\d+/([^/]+)/", request.headers.get("Authorization", ""))
        if signed and signed[1] != region:
            return error(request, 301, {"x-amz-bucket-region": region})  # and no Location
        return moto

    logging.disable(logging.INFO)
    server = make_server(host, 0, answer, threaded=True)
    print(f"http://{host}:{server.server_port}", flush=True)
    server.serve_forever()


def create_bucket(endpoint, name, region="us-east-1"):
    from pyarrow import fs

    fs.S3FileSystem(endpoint_override=endpoint, region=region, allow_bucket_creation=True).create_dir(name)
    return f"s3://{name}"


if __name__ == "__main__":
    _serve(*sys.argv[1:])
