"""Serves moto's Glue mock on loopback, with one schema per FORMAT DEFINITION argument pair.

Prints one JSON line with the URL and the schema version ids, then serves until killed.
"""

import json
import sys
import threading

import boto3
from moto.server import ThreadedMotoServer


def main():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    url = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    glue = boto3.client("glue", region_name="eu-west-1", endpoint_url=url)
    schemas = [
        glue.create_schema(
            SchemaName=data_format, DataFormat=data_format, Compatibility="NONE", SchemaDefinition=definition
        )
        for data_format, definition in zip(sys.argv[1::2], sys.argv[2::2], strict=True)
    ]
    print(json.dumps({"url": url, "ids": [schema["SchemaVersionId"] for schema in schemas]}), flush=True)
    threading.Event().wait()


if __name__ == "__main__":
    main()
