"""A user-defined type. Spark's driver imports it by the name of this module."""

from pyspark.sql.types import StringType, UserDefinedType


class Shouted(UserDefinedType):
    @classmethod
    def sqlType(cls):
        return StringType()

    @classmethod
    def module(cls):
        return __name__

    def serialize(self, value):
        return value.lower()

    def deserialize(self, stored):
        return stored.upper()
