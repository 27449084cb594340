// An OpenVINO extension with one ONNX operation, Nap, which copies its input and takes 3 ms.
#include <chrono>
#include <cstring>
#include <thread>

#include <openvino/core/op_extension.hpp>
#include <openvino/frontend/extension/op.hpp>
#include <openvino/op/op.hpp>

class Nap : public ov::op::Op {
public:
    OPENVINO_OP("Nap");
    Nap() = default;
    Nap(const ov::Output<ov::Node>& x) : Op({x}) { constructor_validate_and_infer_types(); }
    void validate_and_infer_types() override { set_output_type(0, get_input_element_type(0), get_input_partial_shape(0)); }
    std::shared_ptr<ov::Node> clone_with_new_inputs(const ov::OutputVector& inputs) const override {
        return std::make_shared<Nap>(inputs.at(0));
    }
    bool visit_attributes(ov::AttributeVisitor&) override { return true; }
    bool has_evaluate() const override { return true; }
    bool evaluate(ov::TensorVector& outputs, const ov::TensorVector& inputs) const override {
        // The first calls are slow, as a runtime's are.
        static int calls = 0;
        std::this_thread::sleep_for(std::chrono::milliseconds(++calls <= 1 ? 600 : 3));
        std::memcpy(outputs[0].data(), inputs[0].data(), inputs[0].get_byte_size());
        return true;
    }
};

OPENVINO_CREATE_EXTENSIONS(std::vector<ov::Extension::Ptr>({
    std::make_shared<ov::OpExtension<Nap>>(),
    std::make_shared<ov::frontend::OpExtension<Nap>>(),
}));
