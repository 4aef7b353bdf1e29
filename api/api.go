// Package api holds the description of the HTTP API. That of the gRPC API is in limiterv1.
package api

import _ "embed" // for the description

// OpenAPI is the description, in JSON.
//
//go:embed openapi.json
var OpenAPI string
