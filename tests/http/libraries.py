"""One request through each HTTP library that a tool might use."""

import asyncio
import contextlib
import functools
import http.client
import importlib
import ssl
import urllib.error
import urllib.request
from urllib.parse import urlsplit

_NO_CERTIFICATES = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
_opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(0, _NO_CERTIFICATES))


def with_requests(method, url, body=None, headers=None):
    import requests

    response = requests.request(method, url, data=body, headers=headers, timeout=5)
    return response.status_code, response.headers, response.content


def with_urllib3(method, url, body=None, headers=None):
    import urllib3

    with urllib3.PoolManager(retries=urllib3.Retry(connect=0, read=0)) as pool:
        response = pool.request(method, url, body=body, headers=headers, timeout=5)
    return response.status, response.headers, response.data


def with_urllib(method, url, body=None, headers=None):
    try:
        response = _opener.open(urllib.request.Request(url, body, headers or {}, method=method), timeout=5)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return response.status, response.headers, response.read()


def with_http_client(method, url, body=None, headers=None):
    parts = urlsplit(url)
    with contextlib.closing(http.client.HTTPConnection(parts.netloc, timeout=5)) as connection:
        connection.request(method, url.partition(parts.netloc)[2], body, headers or {})
        response = connection.getresponse()
        return response.status, response.headers, response.read()


def with_httpx(name, method, url, body=None, headers=None):
    with importlib.import_module(name).Client(verify=_NO_CERTIFICATES, follow_redirects=True) as client:
        response = client.request(method, url, content=body, headers=headers)
    return response.status_code, response.headers, response.content


async def with_async_httpx(name, method, url, body=None, headers=None):
    async with importlib.import_module(name).AsyncClient(verify=_NO_CERTIFICATES, follow_redirects=True) as client:
        response = await client.request(method, url, content=body, headers=headers)
    return response.status_code, response.headers, response.content


async def with_aiohttp(method, url, body=None, headers=None):
    import aiohttp

    async with aiohttp.request(method, url, data=body, headers=headers) as response:
        return response.status, response.headers, await response.content.read()


def _blocking(function, *first):
    return lambda *args, **kwargs: asyncio.run(function(*first, *args, **kwargs))


LIBRARIES = {
    "requests": with_requests,
    "urllib3": with_urllib3,
    "urllib": with_urllib,
    "http.client": with_http_client,
    "httpx": functools.partial(with_httpx, "httpx"),
    "httpx2": functools.partial(with_httpx, "httpx2"),
    "httpx-async": _blocking(with_async_httpx, "httpx"),
    "httpx2-async": _blocking(with_async_httpx, "httpx2"),
    "aiohttp": _blocking(with_aiohttp),
}
