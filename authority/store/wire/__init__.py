"""Generated from protos/clockfence/store and protos/clockfence/etcd by `make protos`."""
