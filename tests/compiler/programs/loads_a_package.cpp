#include <torch/csrc/inductor/aoti_package/model_package_loader.h>
#include <ATen/ops/eye.h>
#include <ATen/ops/full.h>
int main(int, char** arguments) {
  torch::inductor::AOTIModelPackageLoader(arguments[1]).run({at::full({4}, 2.0), at::eye(8)});
}
