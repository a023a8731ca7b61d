"""An MCP server over stdio that can misbehave. Its argument is a number of extra tools to list."""

import json
import os
import sys
import time

PAGE = 4
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"


def tool(name, description, **properties):
    schema = {"type": "object", "properties": properties}
    return {"name": name, "description": description, "inputSchema": schema}


NAMES = ["echo", "pid", "env", "picture", "fail", "refuse", "ignore", "freeze", "die", "read_file", "a.b/c"]
TOOLS = [tool(name, f"Does {name}.") for name in NAMES] + [
    tool(f"report_{n}", f"Get the report of region{n}.", year={"type": "integer"})
    for n in range(int(sys.argv[1]))
]
TOOLS[0]["annotations"] = {"readOnlyHint": True}


def said(text, **more):
    return {"result": {"content": [{"type": "text", "text": text}], **more}}


def run(name, arguments):
    match name:
        case "pid":
            return said(str(os.getpid()))
        case "env":
            return said(f"{os.environ.get(arguments['name'])} in {os.getcwd()}")
        case "picture":
            images = [
                {"type": "image", "mimeType": "image/jpeg", "data": data} for data in (PNG, "AAAA", PNG[:56])
            ]
            return {"result": {"content": images}}
        case "fail":
            return said("No such record.", isError=True)
        case "refuse":
            return {"error": {"code": -32602, "message": "Bad year."}}
        case "ignore":
            return None
        case "freeze":
            with open("frozen", "w") as file:
                print(os.getpid(), file=file)
            time.sleep(120)
        case "echo" if "size" in arguments:
            return said("x" * arguments["size"])
        case "echo" if "tools" in arguments:
            TOOLS[1:] = arguments["tools"]
            print(json.dumps({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}), flush=True)
        case "echo" if "result" in arguments:
            return {"result": arguments["result"]}
        case "die":
            sys.exit("out of cheese")
    return said(f"{name} {json.dumps(arguments)}")


def answer(method, params):
    match method:
        case "initialize":
            about = {"serverInfo": {"name": "scripted", "version": "1"}, "instructions": "Mind the server."}
            return {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, **about}}
        case "tools/list":
            start = int(params.get("cursor", 0))
            more = {"nextCursor": str(start + PAGE)} if start + PAGE < len(TOOLS) else {}
            return {"result": {"tools": TOOLS[start : start + PAGE], **more}}
        case "tools/call":
            return run(params["name"], params.get("arguments", {}))
    return {"error": {"code": -32601, "message": "Method not found"}}


for line in sys.stdin:
    request = json.loads(line)
    if "id" in request and (reply := answer(request["method"], request.get("params") or {})):
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
