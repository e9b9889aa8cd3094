<?xml version="1.0" encoding="UTF-8"?>
<!-- The libraries of Beam's job servers. job_server_jar.py fetches them. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>maskmill</groupId>
  <artifactId>job-server</artifactId>
  <version>0</version>
  <packaging>pom</packaging>
  <properties>
    <beam.version>2.77.0</beam.version>
    <spark.version>3.5.5</spark.version>
  </properties>

  <profiles>
    <profile>
      <id>flink</id>
      <dependencies>
        <dependency>
          <groupId>org.apache.beam</groupId>
          <artifactId>beam-runners-flink-1.20</artifactId>
          <version>${beam.version}</version>
          <exclusions>
            <!-- A build has no Java workers, and only Python touches storage. -->
            <exclusion>
              <groupId>org.apache.beam</groupId>
              <artifactId>beam-sdks-java-harness</artifactId>
            </exclusion>
            <exclusion>
              <groupId>org.apache.beam</groupId>
              <artifactId>beam-sdks-java-extensions-google-cloud-platform-core</artifactId>
            </exclusion>
          </exclusions>
        </dependency>
        <!-- Flink's own version, as a newer one in its lib/ would turn its logs off. -->
        <dependency>
          <groupId>org.slf4j</groupId>
          <artifactId>slf4j-api</artifactId>
          <version>1.7.36</version>
        </dependency>
      </dependencies>
    </profile>
    <profile>
      <id>spark</id>
      <dependencies>
        <dependency>
          <groupId>org.apache.spark</groupId>
          <artifactId>spark-streaming_2.12</artifactId>
          <version>${spark.version}</version>
        </dependency>
        <dependency>
          <groupId>org.apache.beam</groupId>
          <artifactId>beam-runners-spark-3</artifactId>
          <version>${beam.version}</version>
          <exclusions>
            <exclusion>
              <groupId>org.apache.beam</groupId>
              <artifactId>beam-sdks-java-harness</artifactId>
            </exclusion>
            <exclusion>
              <groupId>org.apache.beam</groupId>
              <artifactId>beam-sdks-java-extensions-google-cloud-platform-core</artifactId>
            </exclusion>
          </exclusions>
        </dependency>
      </dependencies>
    </profile>
  </profiles>
</project>
