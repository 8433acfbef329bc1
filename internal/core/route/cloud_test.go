package route

import (
	"strings"
	"testing"

	"github.com/kegress/kegress/internal/base/target"
)

func TestACloudsAPIsAreToldFromItsCustomersNames(t *testing.T) {
	for want, hosts := range map[bool]string{
		false: `ec2.eu-west-1.amazonaws.com sts.amazonaws.com iam.us-gov.amazonaws.com elasticloadbalancing.us-gov-west-1.amazonaws.com
			api.ecr.eu-west-1.amazonaws.com 000000000000.dkr.ecr.eu-west-1.amazonaws.com kms-fips.us-east-1.amazonaws.com ec2.eu-west-1.api.aws
			a.b.s3.eu-west-1.amazonaws.com b.s3.amazonaws.com b.s3.dualstack.eu-west-1.amazonaws.com sts.cn-north-1.amazonaws.com.cn
			sts.eusc-de-east-1.amazonaws.eu ec2.us-iso-east-1.c2s.ic.gov oidc.eks.eu-west-1.amazonaws.com route53.amazonaws.com
			management.azure.com westeurope.management.azure.com login.microsoftonline.com v.vault.azure.net v.vault.usgovcloudapi.net
			a.blob.core.windows.net a.blob.core.chinacloudapi.cn compute.googleapis.com private.iam.cloud.ibm.com keystone.management.example`,
		true: `internal-a.eu-west-1.elb.amazonaws.com a-1.elb.eu-west-1.amazonaws.com a.elb.us-iso-east-1.c2s.ic.gov a.cn-north-1.elb.amazonaws.com.cn
			ec2-1-2-3-4.compute-1.amazonaws.com ec2-1-2-3-4.eu-west-1.compute.amazonaws.com db.c1.eu-west-1.rds.amazonaws.com s3.c1.eu-west-1.rds.amazonaws.com
			vpce-1.ec2.eu-west-1.vpce.amazonaws.com bucket.vpce-1.s3.eu-west-1.vpce.amazonaws.com vpc-a.eu-west-1.es.amazonaws.com
			s3.a.0001.euw1.cache.amazonaws.com b-1.a.c2.kafka.eu-west-1.amazonaws.com s3-1.elb.eu-west-1.amazonaws.com b-1.mq.eu-west-1.amazonaws.com
			a.execute-api.eu-west-1.amazonaws.com a.gr7.eu-west-1.eks.amazonaws.com a.westeurope.cloudapp.azure.com a.postgres.database.azure.com
			a.usgovvirginia.cloudapp.usgovcloudapi.net a.b.new-service.eu-west-1.api.aws`,
	} {
		for host := range strings.FieldsSeq(hosts) {
			if ownable(host) != want {
				t.Errorf("%s: ownable is %t", host, !want)
			}
		}
	}
}

// The domains and regions are those of partitions.json in aws-sdk-go-v2 v1.49.0, and of azcore's three clouds.
func TestEachPartitionsAPIsAreToldFromItsRegistriesAndCustomers(t *testing.T) {
	table, err := NewTable(Config{Routing: Routing{CloudAPIsDirect: true}, Customer: Upstream{HTTPS: "proxy.test:3128"}})
	if err != nil {
		t.Fatal(err)
	}
	check := func(want Route, hosts ...string) {
		for _, host := range hosts {
			if d := table.Decide(target.Target{Host: host, Port: 443}, HTTPS); d.Route != want || d.Ownable {
				t.Errorf("%s goes %s, and ownable is %t", host, d.Route, d.Ownable)
			}
		}
	}
	for _, p := range [][3]string{
		{"eu-west-1", "amazonaws.com", "api.aws"}, {"us-gov-west-1", "amazonaws.com", "api.aws"},
		{"cn-north-1", "amazonaws.com.cn", "api.amazonwebservices.com.cn"}, {"eusc-de-east-1", "amazonaws.eu", "api.amazonwebservices.eu"},
		{"us-iso-east-1", "c2s.ic.gov", "api.aws.ic.gov"}, {"us-isob-east-1", "sc2s.sgov.gov", "api.aws.scloud"},
		{"eu-isoe-west-1", "cloud.adc-e.uk", "api.cloud-aws.adc-e.uk"}, {"us-isof-east-1", "csp.hci.ic.gov", "api.aws.hci.ic.gov"},
	} {
		region, domain := "."+p[0], "."+p[1]
		check(Direct, "ec2"+region+domain, "sts-fips"+region+domain, "api.ecr"+region+domain, "bucket.s3"+region+domain, "ec2"+region+"."+p[2])
		check(TunnelProxy, "000000000000.dkr.ecr"+region+domain, "000000000000.dkr.ecr-fips"+region+domain, "000000000000.dkr-ecr"+region+".on.aws",
			"a"+region+".elb"+domain, "a.elb"+region+domain, "ec2-1-2-3-4"+region+".compute"+domain)
	}
	check(Direct, "management.azure.com", "management.usgovcloudapi.net", "management.chinacloudapi.cn", "management.core.windows.net",
		"management.core.usgovcloudapi.net", "management.core.chinacloudapi.cn", "login.microsoftonline.com", "login.microsoftonline.us", "login.chinacloudapi.cn")
	check(TunnelProxy, "a.azurecr.io", "a.azurecr.us", "a.azurecr.cn", "a.z1.web.core.usgovcloudapi.net", "gcr.io", "europe-docker.pkg.dev", "de.icr.io", "public.ecr.aws")
}
