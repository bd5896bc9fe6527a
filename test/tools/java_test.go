//go:build e2e

package tools

import (
	"crypto/sha1"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"testing"
)

// quickStart keeps a JVM that lives for seconds from optimising its code.
const quickStart = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"

const mavenSettings = `<settings>
  <mirrors>
    <mirror><id>company</id><mirrorOf>*</mirrorOf><url>@URL@/maven</url></mirror>
  </mirrors>
  <servers>
    <server><id>company</id><username>@ACCOUNT@</username><password>@TOKEN@</password></server>
  </servers>
</settings>
`

// The plugins have the versions that Debian 12 packages.
const mavenProject = `<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>company</groupId><artifactId>app</artifactId><version>1.0</version>
  <properties><maven.compiler.source>17</maven.compiler.source><maven.compiler.target>17</maven.compiler.target>
  </properties>
  <build><plugins>
    <plugin><artifactId>maven-resources-plugin</artifactId><version>3.3.0</version></plugin>
    <plugin><artifactId>maven-compiler-plugin</artifactId><version>3.10.1</version></plugin>
  </plugins></build>
  <dependencies>%s</dependencies>
</project>
`

const mavenCoordinates = "<groupId>company</groupId><artifactId>NAME</artifactId><version>1.0</version>"

func TestMaven(t *testing.T) {
	d := newDesk(t)
	d.writeAll(files{"../.m2/settings.xml": mavenSettings})
	d.Env = append(d.Env, "MAVEN_OPTS="+quickStart)
	// Maven's own plugins come through the mirror too.
	d.registry.private.Handle("/maven/", http.StripPrefix("/maven", http.FileServer(http.Dir("/usr/share/maven-repo"))))
	build := func(flags string) string {
		return "rm -rf target; mvn --batch-mode --quiet " + flags + " compile; java -cp target/classes App"
	}
	d.workWith(tool{
		publish: d.mavenPublisher(),
		add: func(names []string) string {
			d.writeApp(names)
			d.Write("pom.xml", fmt.Sprintf(mavenProject, each(names, "<dependency>"+mavenCoordinates+"</dependency>")))
			return build("")
		},
		offline: build("--offline"),
		locked:  build(""),
	})
}

const gradleProject = `plugins { id 'java' }
repositories {
    maven {
        name = 'company'
        url = companyUrl
        credentials(PasswordCredentials)
    }
}
dependencyLocking { lockAllConfigurations() }
dependencies {
%s}
`

func TestGradle(t *testing.T) {
	d := newDesk(t)
	d.writeAll(files{
		"../.gradle/gradle.properties": "companyUrl=@URL@/maven\ncompanyUsername=@ACCOUNT@\ncompanyPassword=@TOKEN@\n" +
			"org.gradle.jvmargs=" + quickStart + "\n",
		"settings.gradle": "rootProject.name = 'app'\n",
	})
	d.Env = append(d.Env, "GRADLE_OPTS="+quickStart)
	// A daemon that stayed would go on writing to the home folder.
	build := func(flags string) string {
		return "trap 'gradle --stop' EXIT; rm -rf build; gradle " + flags + " classes; " +
			"java -cp build/classes/java/main App"
	}
	d.workWith(tool{
		publish: d.mavenPublisher(),
		add: func(names []string) string {
			d.writeApp(names)
			d.Write("build.gradle", fmt.Sprintf(gradleProject, each(names, "    implementation 'company:NAME:1.0'\n")))
			return build("--write-locks")
		},
		offline:  build("--offline"),
		locked:   build(""),
		lockFile: "gradle.lockfile",
	})
}

// writeApp writes a program that needs the packages only to compile, since their words are constants.
func (d *desk) writeApp(names []string) {
	d.Write("src/main/java/App.java", "class App { public static void main(String[] arguments) {\n"+
		each(names, "    System.out.println(company.NAME.WORDS);\n")+"} }\n")
}

// mavenPublisher compiles all the packages at once, and returns the function that publishes one.
func (d *desk) mavenPublisher() func(name string) string {
	d.Helper()
	compile := exec.Command("javac", "-d", ".")
	compile.Dir = d.TempDir()
	for _, name := range packages {
		source := named(name, `package company; public class NAME { public static final String WORDS = "NAME works"; }`)
		d.Must(os.WriteFile(filepath.Join(compile.Dir, name+".java"), []byte(source), 0o644))
		compile.Args = append(compile.Args, name+".java")
	}
	d.Must(run(compile))
	return func(name string) string {
		class := path.Join("company", name+".class")
		code, err := os.ReadFile(filepath.Join(compile.Dir, class))
		d.Must(err)
		jar := named(name, "/maven/company/NAME/1.0/NAME-1.0.jar")
		pom := named(name, "<project><modelVersion>4.0.0</modelVersion>"+mavenCoordinates+"</project>")
		d.serveWithChecksum(strings.TrimSuffix(jar, "jar")+"pom", []byte(pom))
		d.serveWithChecksum(jar, files{class: string(code)}.zip(d.Case))
		return jar
	}
}

func (d *desk) serveWithChecksum(path string, data []byte) {
	d.registry.serveArchive(path, data)
	d.registry.serve(path+".sha1", "text/plain", fmt.Sprintf("%x", sha1.Sum(data)))
}
