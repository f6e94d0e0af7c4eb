package main

import (
	"github.com/lb-controller/lb-controller/pkg/ccm"
	"github.com/lb-controller/lb-controller/pkg/providers/aws"
	"github.com/lb-controller/lb-controller/pkg/providers/azure"
	"github.com/lb-controller/lb-controller/pkg/providers/gcp"
	"github.com/lb-controller/lb-controller/pkg/providers/openstack"
)

// drivers are wired here, so that only this program links the clouds' SDKs.
var drivers = map[string]ccm.Driver{
	"aws":       ccm.DriverOf(aws.New),
	"azure":     ccm.DriverOf(azure.New),
	"gcp":       ccm.DriverOf(gcp.New),
	"openstack": ccm.DriverOf(openstack.New),
}
