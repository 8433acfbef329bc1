# Cloud APIs leave from the management cluster, so nodes can be initialised before any agent exists.
connect-directly-to-cloud-apis: true
