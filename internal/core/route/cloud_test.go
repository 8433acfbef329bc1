package route

import (
	"strings"
	"testing"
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
