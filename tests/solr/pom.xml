<!-- The jars of the Solr that `make solr-check` starts. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>clickrank</groupId>
  <artifactId>solr-check</artifactId>
  <version>1</version>
  <properties>
    <solr.version>8.11.4</solr.version>
  </properties>
  <dependencies>
    <dependency>
      <groupId>org.apache.solr</groupId>
      <artifactId>solr-core</artifactId>
      <version>${solr.version}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.solr</groupId>
      <artifactId>solr-ltr</artifactId>
      <version>${solr.version}</version>
    </dependency>
  </dependencies>
</project>
