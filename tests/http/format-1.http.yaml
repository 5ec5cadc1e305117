graphmind: 1
interactions:
- request:
    method: POST
    uri: http://shop.invalid/orders?api_key=<redacted>&page=1
    body: '{"id": "4471"}'
    headers:
      content-type:
      - application/json
  response:
    status:
      code: 200
      message: OK
    headers:
      content-type:
      - application/json
    body:
      string: '{"status": "déjà"}'
- request:
    method: GET
    uri: http://shop.invalid/logo
    body: null
    headers: {}
  response:
    status:
      code: 404
      message: Not Found
    headers:
      content-type:
      - image/png
    body:
      string: !!binary |
        iVBORwA=
version: 1
